// Package topotest describes machines for tests, as layers for systree.Build.
package topotest

import (
	"fmt"
	"maps"
	"path"
	"strconv"
	"strings"

	"weft/internal/host/sysroot/systree"
)

// Function is a model of PCI function, and its link.
type Function struct {
	Class, Vendor, Device string
	Speed, Width          string
	NUMA                  int
}

// Functions on no NUMA node.
var (
	GPU      = Function{"0x030200", "0x10de", "0x2330", "32.0 GT/s PCIe", "16", -1}
	AMDGPU   = Function{"0x120000", "0x1002", "0x74a1", "32.0 GT/s PCIe", "16", -1}
	ConnectX = Function{"0x020700", "0x15b3", "0x1021", "32.0 GT/s PCIe", "16", -1}
	EFA      = Function{"0x020000", "0x1d0f", "0xefa0", "8.0 GT/s PCIe", "16", -1}
	ENA      = Function{"0x020000", "0x1d0f", "0xec20", "8.0 GT/s PCIe", "16", -1}
	Bridge   = Function{"0x060400", "0x10b5", "0x8796", "32.0 GT/s PCIe", "16", -1}
	// Emulated is a bridge of QEMU's.
	Emulated = Function{"0x060400", "0x104c", "0x8232", "2.5 GT/s PCIe", "1", -1}
	Disk     = Function{"0x010802", "0x144d", "0xa80a", "16.0 GT/s PCIe", "4", -1}
)

// On puts the function on a NUMA node.
func (f Function) On(node int) Function {
	f.NUMA = node
	return f
}

// At puts the function at a path below /sys/devices, such as
// pci0000:00/0000:00:01.0/0000:01:00.0. Names that begin with eth are
// interfaces, and others RDMA devices.
func (f Function) At(place string, names ...string) systree.Files {
	dir := "/sys/devices/" + place
	files := systree.Files{
		"/sys/bus/pci/devices/" + path.Base(place): systree.Link(dir),

		dir + "/class": f.Class, dir + "/vendor": f.Vendor, dir + "/device": f.Device,
		dir + "/max_link_speed": f.Speed, dir + "/max_link_width": f.Width, dir + "/numa_node": strconv.Itoa(f.NUMA),
	}
	for _, name := range names {
		class := "infiniband"
		if strings.HasPrefix(name, "eth") {
			class = "net"
		}
		files["/sys/class/"+class+"/"+name+"/device"] = systree.Link(dir)
	}
	return files
}

// Switch makes a root complex on a bus, with a root port and a switch whose
// upstream port is on the next bus. slot gives the place of the device behind
// downstream port n, which is on bus+3+n.
func Switch(bridge Function, bus, ports int) (files systree.Files, slot func(n int) string) {
	rootPort := fmt.Sprintf("pci0000:%02x/0000:%02[1]x:01.0", bus)
	upstream := fmt.Sprintf("%s/0000:%02x:00.0", rootPort, bus+1)
	downstream := func(n int) string { return fmt.Sprintf("%s/0000:%02x:%02x.0", upstream, bus+2, n) }
	files = bridge.At(rootPort)
	maps.Copy(files, bridge.At(upstream))
	for n := range ports {
		maps.Copy(files, bridge.At(downstream(n)))
	}
	return files, func(n int) string { return fmt.Sprintf("%s/0000:%02x:00.0", downstream(n), bus+3+n) }
}

// Host is an Intel machine with one NUMA node for each CPU mask.
func Host(masks ...string) systree.Files {
	files := systree.Files{"/proc/cpuinfo": "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\nflags\t\t: fpu"}
	for node, mask := range masks {
		files[fmt.Sprintf("/sys/devices/system/node/node%d/cpumap", node)] = mask
	}
	return files
}

// Guest is Host in a virtual machine.
func Guest(masks ...string) systree.Files {
	files := Host(masks...)
	files["/proc/cpuinfo"] += " hypervisor"
	return files
}
