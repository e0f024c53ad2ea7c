package plugin

import (
	"cmp"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/fault"
)

// PointerType is a set of NCCL's kinds of memory.
type PointerType int

// The kinds of memory.
const (
	HostMemory PointerType = 1 << iota
	GPUMemory
	DMABufMemory
)

// unknownSpeedMbps is what NCCL itself assumes of a link that does not say.
const unknownSpeedMbps = 10000

// Properties describes a device to NCCL. They never change.
type Properties struct {
	Name      string
	PCIPath   string // empty if there is none
	GUID      uint64
	Port      int
	SpeedMbps int
	Pointers  PointerType
	MaxComms  int
	MaxRecvs  int
}

// Devices returns the number of devices.
func (p *Plugin) Devices() int {
	if engine := p.engine.Load(); engine != nil {
		return len(engine.Devices())
	}
	return 0
}

func (p *Plugin) device(index int) (*endpoint.Device, error) {
	if index < 0 || index >= p.Devices() {
		return nil, fault.Internal.Errorf("device %d was asked for, and there are %d", index, p.Devices())
	}
	return p.engine.Load().Devices()[index], nil
}

// Properties describes one device.
func (p *Plugin) Properties(index int) (Properties, error) {
	device, err := p.device(index)
	if err != nil {
		return Properties{}, err
	}
	p.protocols.Load().narrowIfChanged()
	rails := device.Rails()
	properties := Properties{
		Name: device.Name(), PCIPath: rails[0].PCIPath, GUID: rails[0].GUID, Port: rails[0].Port,
		Pointers: HostMemory, MaxComms: maxComms, MaxRecvs: device.MaxGroup(),
	}
	for _, rail := range rails {
		properties.SpeedMbps += cmp.Or(rail.SpeedMbps, unknownSpeedMbps)
	}
	byAddress, byDescriptor := transport.GPUMethods(rails)
	if byAddress {
		properties.Pointers |= GPUMemory
	}
	if byDescriptor {
		properties.Pointers |= DMABufMemory
	}
	return properties, nil
}
