// Package topo is what the command does with a machine's PCI tree: it draws the
// tree, and checks, repairs and writes topology files.
package topo

import (
	"strings"

	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
)

const (
	netClass  = "/sys/class/net"
	numaNodes = "/sys/devices/system/node"
	dmi       = "/sys/class/dmi/id"
)

// Paths lists, as glob patterns, the files that ReadMachine uses.
var Paths = append([]string{netClass + "/*/address", numaNodes + "/node*/cpumap", dmi + "/sys_vendor", dmi + "/product_name", topo.CPUInfo}, topo.Paths...)

// Machine is the PCI devices of a host or a guest, and what else a topology file depends on.
type Machine struct {
	*topo.Machine
	// MACs has the device behind each interface's address.
	MACs map[string]*topo.Device
	// Affinity has the CPU mask of each NUMA node.
	Affinity  map[int]string
	Processor topo.Processor
	// Vendor and Product are the firmware's names for the machine.
	Vendor, Product string
	Guest           bool
}

// ReadMachine reads the files in Paths. What is missing is left out.
func ReadMachine(root sysroot.Root) *Machine {
	m := &Machine{
		Machine: topo.Read(root), MACs: map[string]*topo.Device{}, Affinity: readAffinity(root),
		Vendor: root.Text(dmi + "/sys_vendor"), Product: root.Text(dmi + "/product_name"),
	}
	m.Processor, m.Guest = topo.ReadProcessor(root)
	// Only x86 has a CPU flag for a hypervisor.
	m.Guest = m.Guest || m.Vendor == "QEMU" || strings.Contains(m.Product, "Virtual Machine")
	for _, d := range m.Devices {
		for _, name := range d.Names {
			if mac := root.Text(netClass + "/" + name + "/address"); mac != "" {
				m.MACs[mac] = d
			}
		}
	}
	return m
}
