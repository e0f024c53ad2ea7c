package topo

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/sysroot"
)

// BusID is a PCI address, spelt as sysfs spells it: 0000:3b:00.0.
type BusID string

// NewBusID spells an address.
func NewBusID(domain, bus, slot, function int) BusID {
	return BusID(fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function))
}

// Slot is the address without its function.
func (id BusID) Slot() string {
	slot, _, _ := strings.Cut(string(id), ".")
	return slot
}

// Kind is what a device, or a node of NCCL's tree, is.
type Kind string

// The kinds. CPU is that of a NUMA node; Switch, of any PCI bridge.
const (
	CPU    Kind = "cpu"
	Switch Kind = "switch"
	GPU    Kind = "gpu"
	NIC    Kind = "nic"
	Other  Kind = "other"
)

// NoNUMA is the NUMA node of a device whose firmware names none.
const NoNUMA = -1

// Model tells one product from another. Each field is as in sysfs: 0x10de.
type Model struct {
	Vendor, Device, SubsystemVendor, SubsystemDevice string
}

// Device is one PCI function.
type Device struct {
	ID    BusID
	Path  string // under /sys/devices
	Kind  Kind
	Class string
	Model Model
	NUMA  int
	Link  Link // at its best, as both ends allow
	// Rated is the link that the device itself is built for.
	Rated Link
	// Names are its RDMA devices, then its network interfaces.
	Names []string
	RDMA  bool
	// Usable is false for a GPU or NIC that shows on the bus but is out of
	// reach, as in a container.
	Usable bool

	gpuVendor gdr.Vendor
	physical  BusID // of a virtual function
	linked    []BusID
}

// Label names a device for people.
func (d *Device) Label() string {
	if len(d.Names) == 0 {
		return string(d.ID)
	}
	return Printable(d.Names[0]) + " (" + string(d.ID) + ")"
}

// Machine is the PCI devices of a host or a guest.
type Machine struct {
	Devices []*Device // in the order of their addresses
	// OffBus names the interfaces and RDMA devices that are not on PCI.
	OffBus []string
}

// Read reads the files in Paths. What is missing is left out.
func Read(root sysroot.Root) *Machine {
	m := &Machine{}
	for _, name := range root.List(pciDevices) {
		if dir := root.PCIPath(pciDevices + "/" + name); path.Base(dir) == name {
			m.Devices = append(m.Devices, readDevice(root, dir))
		}
	}
	m.addUnlistedBridges(root)
	for _, gpu := range gdr.Inspect(root, config.Defaults()).GPUs {
		if d := m.Device(BusID(path.Base(gpu.PCIPath))); d != nil {
			d.Kind, d.Usable, d.gpuVendor = GPU, gpuUsable(root, d, gpu.Vendor), gpu.Vendor
		}
	}
	m.readNames(root, rdmaClass)
	m.readNames(root, netClass)
	return m
}

// addUnlistedBridges is for a sandbox that lists only the devices it was given.
// NCCL finds bridges by the paths of those.
func (m *Machine) addUnlistedBridges(root sysroot.Root) {
	unlisted := map[string]*Device{}
	for _, d := range m.Devices {
		for dir := path.Dir(d.Path); sysroot.IsBusID(path.Base(dir)) && m.Device(BusID(path.Base(dir))) == nil; dir = path.Dir(dir) {
			unlisted[dir] = readDevice(root, dir)
			unlisted[dir].NUMA = d.NUMA
		}
	}
	m.Devices = slices.AppendSeq(m.Devices, maps.Values(unlisted))
	slices.SortFunc(m.Devices, func(a, b *Device) int { return strings.Compare(string(a.ID), string(b.ID)) })
}

func readDevice(root sysroot.Root, dir string) *Device {
	text := func(name string) string { return root.Text(dir + "/" + name) }
	d := &Device{
		ID: BusID(path.Base(dir)), Path: dir, Kind: Other, Class: text("class"), NUMA: NoNUMA,
		Model: Model{text("vendor"), text("device"), text("subsystem_vendor"), text("subsystem_device")},
		Link:  readLink(root, dir),
	}
	if node, err := strconv.Atoi(text("numa_node")); err == nil {
		d.NUMA = node
	}
	if physical := root.PCIPath(dir + "/physfn"); physical != "" {
		d.physical = BusID(path.Base(physical))
		if !d.Link.Known() {
			d.Link = readLink(root, physical)
		}
	}
	d.Rated, d.Link = d.Link, d.Link.limitedBy(readLink(root, path.Dir(dir)))
	switch {
	case strings.HasPrefix(d.Class, "0x02"):
		d.Kind = NIC
	case strings.HasPrefix(d.Class, "0x0604"):
		d.Kind = Switch
		for _, peer := range root.List(switchLinks + "/" + string(d.ID)) {
			d.linked = append(d.linked, BusID(peer))
		}
	}
	return d
}

func (m *Machine) readNames(root sysroot.Root, class string) {
	for _, name := range root.List(class) {
		dir := class + "/" + name
		d := m.Device(BusID(path.Base(root.PCIPath(dir + "/device"))))
		// A USB adapter's nearest PCI function is its controller.
		if d == nil || d.Kind != NIC {
			m.OffBus = append(m.OffBus, name)
			continue
		}
		d.Names, d.Usable, d.RDMA = append(d.Names, name), true, d.RDMA || class == rdmaClass
	}
}

// Device returns the function at an address, or nil.
func (m *Machine) Device(id BusID) *Device {
	i, found := slices.BinarySearchFunc(m.Devices, id, func(d *Device, id BusID) int {
		return strings.Compare(string(d.ID), string(id))
	})
	if !found {
		return nil
	}
	return m.Devices[i]
}

// Select returns the devices that meet a condition.
func (m *Machine) Select(wanted func(*Device) bool) []*Device {
	return slices.DeleteFunc(slices.Clone(m.Devices), func(d *Device) bool { return !wanted(d) })
}

// GPUs returns the usable GPUs.
func (m *Machine) GPUs() []*Device {
	return m.Select(func(d *Device) bool { return d.Kind == GPU && d.Usable })
}

// GPUVendor is AMD if there are GPUs among the devices and all are AMD's, and else NVIDIA.
func GPUVendor(devices []*Device) gdr.Vendor {
	madeBy := func(vendor gdr.Vendor) bool {
		return slices.ContainsFunc(devices, func(d *Device) bool { return d.Kind == GPU && d.gpuVendor == vendor })
	}
	if madeBy(gdr.AMD) && !madeBy(gdr.NVIDIA) {
		return gdr.AMD
	}
	return gdr.NVIDIA
}

// NICs returns the usable NICs.
func (m *Machine) NICs() []*Device {
	return m.Select(func(d *Device) bool { return d.Kind == NIC && d.Usable })
}

// FastNICs returns the NICs that a job would take: those with RDMA, if there are any.
func (m *Machine) FastNICs() []*Device {
	if rdma := m.Select(func(d *Device) bool { return d.RDMA }); len(rdma) > 0 {
		return rdma
	}
	return m.NICs()
}

// Card is the function by which the plugin reports an RDMA NIC: the first of its card.
func (m *Machine) Card(d *Device) *Device {
	if !d.RDMA {
		return d
	}
	if physical := m.Device(d.physical); physical != nil {
		d = physical
	}
	if first := m.Device(BusID(d.ID.Slot() + ".0")); first != nil && first.Kind == NIC && first.Model.Vendor == d.Model.Vendor {
		return first
	}
	return d
}

// SwitchAbove returns the upstream port of the switch that holds d, or nil if
// d hangs off the CPU. Like NCCL, it takes any two levels of bridges for a switch.
func (m *Machine) SwitchAbove(d *Device) *Device {
	port := path.Dir(d.Path)
	if !sysroot.IsBusID(path.Base(port)) {
		return nil
	}
	upstream := m.Device(BusID(path.Base(path.Dir(port))))
	if upstream == nil || upstream.Path != path.Dir(port) {
		return nil
	}
	return upstream
}
