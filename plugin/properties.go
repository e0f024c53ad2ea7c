package plugin

import (
	"cmp"
	"sync"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/gdr/gpu"
	"weft/internal/host/sysroot"
	"weft/plugin/rails"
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
	Name          string
	PCIPath       string // empty if there is none
	GUID          uint64
	Port          int
	SpeedMbps     int
	Pointers      PointerType
	MaxComms      int
	MaxRecvs      int
	LatencyMicros int
	// RailID and PlaneID may be config.Unset.
	RailID, PlaneID int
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
	if _, err := p.device(index); err != nil {
		return Properties{}, err
	}
	p.protocols.Load().narrowIfChanged()
	return p.offered[index], nil
}

func (b backend) describeDevices(settings config.Settings, plan devicePlan, devices []*endpoint.Device) (all []Properties) {
	mayBeMistaken := sync.OnceValue(func() bool { return b.rdma && othersMayOfferGPUDirect(settings) })
	for _, device := range devices {
		properties := describeDevice(device)
		properties.LatencyMicros = plan.platform.LatencyMicros
		properties.RailID, properties.PlaneID = rails.RailAndPlane(device.Rails(), plan.nics)
		if !device.GPU() && mayBeMistaken() {
			properties.Name += hostOnlyMark
		}
		all = append(all, properties)
	}
	return all
}

// hostOnlyMark keeps NCCL from giving GPU memory to a device that takes none. NCCL believes the first that
// it hears of a name: from a topology file or, in 2.29.7 and 2.30, from its own verbs code for GIN.
const hostOnlyMark = "-host"

// othersMayOfferGPUDirect goes by the host's files, as NCCL does.
func othersMayOfferGPUDirect(settings config.Settings) bool {
	if settings.GDR == config.SwitchOff {
		return true
	}
	loaded := gpu.Loaded()
	return loaded != nil && gdr.Inspect(sysroot.Live, settings).CheckNIC(gdr.NIC{}, loaded).Answer() != gdr.No
}

func describeDevice(device *endpoint.Device) Properties {
	nics := device.Rails()
	properties := Properties{
		Name: device.Name(), PCIPath: nics[0].PCIPath, GUID: nics[0].GUID, Port: nics[0].Port,
		Pointers: HostMemory, MaxComms: maxComms, MaxRecvs: device.MaxGroup(),
	}
	for _, nic := range nics {
		properties.SpeedMbps += cmp.Or(nic.SpeedMbps, unknownSpeedMbps)
	}
	byAddress, byDescriptor := transport.GPUMethods(nics)
	if byAddress {
		properties.Pointers |= GPUMemory
	}
	if byDescriptor {
		properties.Pointers |= DMABufMemory
	}
	return properties
}
