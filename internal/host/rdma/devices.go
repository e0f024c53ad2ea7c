// Package rdma reads a host's RDMA devices from sysfs, chooses the ports and
// GIDs to use, and says in words why one cannot be used. It opens no device and
// logs nothing, so it serves the plugin and a saved tree alike.
package rdma

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"weft/internal/host/sysroot"
)

const classDir = "/sys/class/infiniband"

// Device is an RDMA device.
type Device struct {
	Name       string
	NodeGUID   uint64
	SystemGUID uint64 // shared by the functions of one card
	PCIPath    string // resolved; empty for a software device
	Driver     string // the kernel's; empty if unknown
	IWARP      bool
	Ports      []Port
}

// State is a port's logical state, in the kernel's spelling.
type State string

// The states that weft tells apart.
const (
	Down   State = "DOWN"
	Init   State = "INIT"
	Active State = "ACTIVE"
)

// LinkLayer is what a port is plugged into, in the kernel's spelling.
type LinkLayer string

// The link layers that have reliable connections.
const (
	InfiniBand LinkLayer = "InfiniBand"
	Ethernet   LinkLayer = "Ethernet"
)

// Port is one port of a device.
type Port struct {
	Device    string
	Number    int
	State     State
	LinkLayer LinkLayer
	RateMbps  int // 0 if unknown
	LID       uint16
	Netdev    string // empty if none is visible
	NetdevMTU int
}

func (p Port) String() string { return fmt.Sprintf("%s:%d", p.Device, p.Number) }

func (p Port) dir() string { return fmt.Sprintf("%s/%s/ports/%d", classDir, p.Device, p.Number) }

// ListDevices lists the devices in NCCL's order: by PCI address, and those without one last.
func ListDevices(root sysroot.Root) []Device {
	var devices []Device
	for _, name := range root.List(classDir) {
		devices = append(devices, readDevice(root, name))
	}
	slices.SortStableFunc(devices, func(a, b Device) int {
		if (a.PCIPath == "") != (b.PCIPath == "") {
			return cmp.Compare(b.PCIPath, a.PCIPath)
		}
		return cmp.Or(compareNumbered(filepath.Base(a.PCIPath), filepath.Base(b.PCIPath)), compareNumbered(a.Name, b.Name))
	})
	return devices
}

// FindDevice finds a device that has been removed and added again. The kernel may have given it
// another name, and its name to another device.
func FindDevice(root sysroot.Root, was Device) (device Device, found bool) {
	for _, name := range append([]string{was.Name}, root.List(classDir)...) {
		dir := classDir + "/" + name
		isSame := root.PCIPath(dir+"/device") == was.PCIPath && parseGUID(root.Text(dir+"/node_guid")) == was.NodeGUID
		if isSame && root.Exists(dir) && (name == was.Name || was.PCIPath != "") {
			return readDevice(root, name), true
		}
	}
	return Device{}, false
}

// compareNumbered puts mlx5_2 before mlx5_10, and a PCI domain of five digits after those of four.
func compareNumbered(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func readDevice(root sysroot.Root, name string) Device {
	dir := classDir + "/" + name
	device := Device{
		Name:       name,
		NodeGUID:   parseGUID(root.Text(dir + "/node_guid")),
		SystemGUID: parseGUID(root.Text(dir + "/sys_image_guid")),
		PCIPath:    root.PCIPath(dir + "/device"),
		IWARP:      strings.HasSuffix(root.Text(dir+"/node_type"), "RNIC"),
	}
	if driver, err := root.Resolve(dir + "/device/driver"); err == nil {
		device.Driver = filepath.Base(driver)
	}
	for _, number := range numberedEntries(root, dir+"/ports") {
		device.Ports = append(device.Ports, ReadPort(root, name, number))
	}
	return device
}

// ReadPort reads one port as it is now.
func ReadPort(root sysroot.Root, device string, number int) Port {
	port := Port{Device: device, Number: number}
	dir := port.dir()
	_, state, _ := strings.Cut(root.Text(dir+"/state"), ": ") // 4: ACTIVE
	rate, _, _ := strings.Cut(root.Text(dir+"/rate"), " ")    // 2.5 Gb/sec (1X SDR)
	gbps, _ := strconv.ParseFloat(rate, 64)
	lid, _ := strconv.ParseUint(root.Text(dir+"/lid"), 0, 16)
	port.State = State(cmp.Or(state, "in an unknown state"))
	port.LinkLayer = LinkLayer(root.Text(dir + "/link_layer"))
	port.RateMbps, port.LID = int(gbps*1000), uint16(lid)
	port.setNetdev(root, port.findNetdev(root))
	return port
}

func (p *Port) setNetdev(root sysroot.Root, name string) {
	p.Netdev = name
	p.NetdevMTU, _ = strconv.Atoi(root.Text("/sys/class/net/" + name + "/mtu"))
}

func (p Port) findNetdev(root sysroot.Root) string {
	if name := root.Text(p.dir() + "/gid_attrs/ndevs/0"); name != "" {
		return name
	}
	dir := classDir + "/" + p.Device
	for _, name := range root.List(dir + "/device/net") {
		if index, _ := strconv.Atoi(root.Text(dir + "/device/net/" + name + "/dev_port")); index == p.Number-1 {
			return name
		}
	}
	return root.Text(dir + "/parent") // software devices
}

func parseGUID(text string) uint64 {
	guid, _ := strconv.ParseUint(strings.ReplaceAll(text, ":", ""), 16, 64)
	return guid
}

func numberedEntries(root sysroot.Root, dir string) []int {
	var numbers []int
	for _, name := range root.List(dir) {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}
