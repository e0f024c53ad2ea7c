package rails

import (
	"cmp"
	"slices"

	"weft/endpoint/transport"
	"weft/internal/order"
	"weft/internal/protocol"
)

// Device is a group, and the rails that can stand in for it.
type Device struct {
	Rails, Standbys Group
	// Far lists the standbys that are too far from the device's GPUs for LL128.
	Far Group
}

// WithStandbys gives each group all other rails that can do its work, the best first.
// Among equals, those that follow its own come first. Equal hosts thus agree on the order.
// mostRails bounds a group and its standbys together.
func WithStandbys(nics []transport.RailInfo, groups []Group, layout Layout, mostRails int) []Device {
	inTurn, devices := slices.Concat(groups...), make([]Device, len(groups))
	for i := range nics {
		if !slices.Contains(inTurn, i) {
			inTurn = append(inTurn, i)
		}
	}
	for i, group := range groups {
		own, last := Pick(group, nics), slices.Index(inTurn, group[len(group)-1])
		isFar := func(spare int) bool {
			return transport.TakesGPU(own) && takesGPU(nics[spare]) && !layout.AsNear(own[0], nics[spare])
		}
		standbys := slices.DeleteFunc(slices.Concat(inTurn[last+1:], inTurn[:last]), func(spare int) bool {
			return slices.Contains(group, spare) || !canStandBy(own, nics[spare])
		})
		slices.SortStableFunc(standbys, func(i, j int) int {
			a, b := nics[i], nics[j]
			return cmp.Or(
				order.FalseFirst(a.StartsDown, b.StartsDown),
				order.FalseFirst(a.Transport != own[0].Transport, b.Transport != own[0].Transport),
				order.FalseFirst(transport.TakesGPU(own) && !takesGPU(a), transport.TakesGPU(own) && !takesGPU(b)),
				order.FalseFirst(isFar(i), isFar(j)),
				// On another plane, the peer must move too.
				order.FalseFirst(!onPlaneOf(own, a), !onPlaneOf(own, b)),
				cmp.Compare(layout.distance(own[0], a), layout.distance(own[0], b)),
			)
		})
		standbys = standbys[:min(len(standbys), mostRails-len(group))]
		devices[i] = Device{Rails: group, Standbys: standbys, Far: standbys.keep(isFar)}
	}
	return devices
}

func onPlaneOf(own []transport.RailInfo, spare transport.RailInfo) bool {
	return slices.ContainsFunc(own, func(nic transport.RailInfo) bool { return nic.PlaneID == spare.PlaneID })
}

func takesGPU(nic transport.RailInfo) bool { return nic.GPU || nic.DMABuf }

// canStandBy lets in another link type, which may be all that a peer has, and a rail
// that serves only host memory. One that takes GPU memory must take it as the device does.
func canStandBy(own []transport.RailInfo, spare transport.RailInfo) bool {
	first := own[0]
	byAddress, byDescriptor := transport.GPUMethods(own)
	return !spare.NeverStandsBy && spare.MaxMessage >= first.MaxMessage && spare.CopiesOnCPU == first.CopiesOnCPU &&
		(!takesGPU(spare) || (spare.GPU || !byAddress) && (spare.DMABuf || !byDescriptor))
}

// GPUStandbys returns the standbys that may receive into GPU memory, and the
// setting that would allow the far ones.
func (d Device) GPUStandbys(nics []transport.RailInfo, protocols protocol.Terms) (fit Group, cure string) {
	for _, i := range d.Standbys {
		if needed := nics[i].FarCure(protocols.NoLL128); needed != "" && slices.Contains(d.Far, i) {
			cure = cmp.Or(cure, needed)
		} else if takesGPU(nics[i]) {
			fit = append(fit, i)
		}
	}
	return fit, cure
}
