package topo

import "strings"

// Group is devices that are together, by the word of the machine's maker.
type Group struct {
	Devices []*Device
	NUMA    int
	// Switch is an invented address for the switch that they share, if there is one.
	Switch BusID
	// Link is that of each device and of the switch, if the maker states it.
	Link Link
}

// EC2Layout returns what an instance type hides of its PCI tree. It returns nothing
// for a type that hides nothing, or if a GPU is not where that type has it.
func (m *Machine) EC2Layout(instanceType string) []Group {
	switch {
	case strings.HasPrefix(instanceType, "p4d"):
		return m.p4dLayout()
	case instanceType == "g5.48xlarge":
		return m.g5Layout()
	}
	return nil
}

// p4dLayout has one switch to a bus, and two to a NUMA node.
func (m *Machine) p4dLayout() (groups []Group) {
	const efaSlot, firstGPUSlot = 0x1b, 0x1c
	for i, bus := range []int{0x10, 0x20, 0x90, 0xa0} {
		gpus := m.gpusAt(bus, firstGPUSlot, 2)
		if gpus == nil {
			return nil
		}
		groups = append(groups, Group{append(gpus, m.efaAt(bus, efaSlot)...), i / 2, NewBusID(0xffff, 0xff, i+1, 0), Link{8, 16}})
	}
	return groups
}

// g5Layout has four GPUs on each NUMA node, and the NIC on the second.
func (m *Machine) g5Layout() []Group {
	const efaSlot, firstGPUSlot = 0x15, 0x16
	gpus := m.gpusAt(0, firstGPUSlot, 8)
	if gpus == nil {
		return nil
	}
	return []Group{{Devices: gpus[:4]}, {Devices: append(gpus[4:], m.efaAt(0, efaSlot)...), NUMA: 1}}
}

func (m *Machine) gpusAt(bus, firstSlot, count int) (gpus []*Device) {
	for i := range count {
		gpu := m.Device(NewBusID(0, bus, firstSlot+i, 0))
		if gpu == nil || gpu.Kind != GPU {
			return nil
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// efaAt may find none: an instance can be launched with fewer than it has room for.
func (m *Machine) efaAt(bus, slot int) []*Device {
	if efa := m.Device(NewBusID(0, bus, slot, 0)); efa != nil && strings.HasPrefix(efa.Model.Device, "0xefa") {
		return []*Device{efa}
	}
	return nil
}
