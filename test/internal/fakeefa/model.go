package fakeefa

// Model is a kind of EC2 instance.
type Model struct {
	// Product is the instance type, as the firmware gives it.
	Product string
	// NICs is the count of one host's, and NICsPerSwitch of those that share a PCI switch.
	NICs, NICsPerSwitch int
	// GPUsPerSwitch only adds to the host's sysfs.
	GPUsPerSwitch int
	// Part is the NIC's PCI device id.
	Part uint32
	Gbps int
	// HasWrites says that the NIC has remote writes. Without them, the provider emulates them.
	HasWrites bool
	// HasUnsolicitedWrites says that a write with CQ data needs no receive.
	HasUnsolicitedWrites bool
	// KeepsLines is the NIC's claim that aligned 128 bytes land in order.
	KeepsLines bool
	// NeedsForkSupport is for a kernel before 5.13, where a fork harms registered memory.
	NeedsForkSupport bool
}

// The models. p5en makes no claim for lines, since it may deliver a packet twice.
var (
	P4d = Model{Product: "p4d.24xlarge", NICs: 4, NICsPerSwitch: 1, GPUsPerSwitch: 2, Part: 0xefa0, Gbps: 100}
	P5  = Model{
		Product: "p5.48xlarge", NICs: 32, NICsPerSwitch: 4, GPUsPerSwitch: 1, Part: 0xefa1, Gbps: 100,
		HasWrites: true, KeepsLines: true,
	}
	P5en = Model{
		Product: "p5en.48xlarge", NICs: 16, NICsPerSwitch: 4, GPUsPerSwitch: 2, Part: 0xefa2, Gbps: 200,
		HasWrites: true, HasUnsolicitedWrites: true,
	}
)

// WithNICs returns the model with fewer NICs.
func (m Model) WithNICs(count int) Model {
	m.NICs = count
	return m
}

// modelRecord is struct model in testdata/efa.h.
type modelRecord struct {
	NICs, Part, SpeedCode                                         uint32
	HasWrites, HasUnsolicitedWrites, KeepsLines, NeedsForkSupport bool
}

func (m Model) record() modelRecord {
	const codeOf100Gbps = 32 // EDR, on four lanes
	return modelRecord{
		uint32(m.NICs), m.Part, uint32(m.Gbps / 100 * codeOf100Gbps),
		m.HasWrites, m.HasUnsolicitedWrites, m.KeepsLines, m.NeedsForkSupport,
	}
}
