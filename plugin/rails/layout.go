package rails

import (
	"path"
	"slices"

	"weft/endpoint/transport"
	"weft/internal/host/topo"
)

// ll128Reach is the longest way from a NIC to a GPU over which NCCL runs LL128. Beyond
// it the CPU's root complex may split a 128-byte write, and reorder the parts.
const ll128Reach = topo.PXB

// Layout is where NCCL believes the GPUs and the NICs to be. The zero value has no GPU.
type Layout struct {
	machine *topo.Machine
	view    *topo.View
	gpus    []*topo.Device
}

// NewLayout places the NICs by sysfs and NCCL's topology file, which may be nil.
func NewLayout(machine *topo.Machine, file *topo.Element, nics []transport.RailInfo) Layout {
	placed := machine.GPUs()
	for _, nic := range nics {
		if d := machine.Device(busID(nic)); d != nil {
			placed = append(placed, d)
		}
	}
	return Layout{machine, machine.ViewOf(file, placed), machine.GPUs()}
}

func busID(nic transport.RailInfo) topo.BusID { return topo.BusID(path.Base(nic.PCIPath)) }

func (l Layout) distance(a, b transport.RailInfo) topo.Distance {
	if l.view == nil {
		return topo.SYS
	}
	return l.view.Distance(busID(a), busID(b))
}

// reached lists the GPUs to which a NIC may carry LL128.
func (l Layout) reached(nic transport.RailInfo) []*topo.Device {
	return slices.DeleteFunc(slices.Clone(l.gpus), func(gpu *topo.Device) bool { return l.view.Distance(gpu.ID, busID(nic)) > ll128Reach })
}

// AsNear reports whether other may carry LL128 to every GPU that NCCL may have
// chosen own for. Where own is near no GPU, that is not known, and so false.
func (l Layout) AsNear(own, other transport.RailInfo) bool {
	return len(l.reached(own)) > 0 && !l.Farther(own, other)
}

// Farther reports whether own may carry LL128 to a GPU that other may not.
func (l Layout) Farther(own, other transport.RailInfo) bool {
	theirs := l.reached(other)
	return slices.ContainsFunc(l.reached(own), func(gpu *topo.Device) bool { return !slices.Contains(theirs, gpu) })
}
