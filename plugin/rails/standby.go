package rails

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"weft/endpoint/transport"
	"weft/internal/protocol"
)

// maxStandbys bounds the routes to try, and the rails that GPU memory is
// registered on in advance.
const maxStandbys = 3

// Device is a group, and the rails that can stand in for it.
type Device struct {
	Rails, Standbys Group
	// Far lists the standbys that are too far from the device's GPUs for LL128.
	Far Group
}

// WithStandbys gives each group the rails that follow its own, as far as they can
// do its work, the near ones first. Equal hosts thus agree on the order.
func WithStandbys(nics []transport.RailInfo, groups []Group, layout Layout) []Device {
	order, devices := slices.Concat(groups...), make([]Device, len(groups))
	for i, group := range groups {
		var near, far Group
		own, last := Pick(group, nics), slices.Index(order, group[len(group)-1])
		for _, spare := range slices.Concat(order[last+1:], order[:last]) {
			switch {
			case slices.Contains(group, spare) || !canStandBy(own, nics[spare]):
			case transport.TakesGPU(own) && !layout.AsNear(own[0], nics[spare]):
				far = append(far, spare)
			default:
				near = append(near, spare)
			}
		}
		near = near[:min(len(near), maxStandbys)]
		far = far[:min(len(far), maxStandbys-len(near))]
		devices[i] = Device{Rails: group, Standbys: slices.Concat(near, far), Far: far}
	}
	return devices
}

func canStandBy(own []transport.RailInfo, spare transport.RailInfo) bool {
	first := own[0]
	byAddress, byDescriptor := transport.GPUMethods(own)
	return spare.Transport == first.Transport && spare.MaxMessage >= first.MaxMessage && spare.CopiesOnCPU == first.CopiesOnCPU &&
		(spare.GPU || !byAddress) && (spare.DMABuf || !byDescriptor)
}

// GPUStandbys returns the standbys that may receive into GPU memory, and the
// setting that would allow the others.
func (d Device) GPUStandbys(nics []transport.RailInfo, protocols protocol.Terms) (fit Group, cure string) {
	for _, i := range d.Standbys {
		if needed := nics[i].FarCure(protocols.NoLL128); needed != "" && slices.Contains(d.Far, i) {
			cure = cmp.Or(cure, needed)
		} else {
			fit = append(fit, i)
		}
	}
	return fit, cure
}

// DescribeStandbys says which standbys can really serve, in brackets.
func DescribeStandbys(nics []transport.RailInfo, devices []Device, protocols protocol.Terms) string {
	var forAll, forGPU []string
	var cure string
	for _, d := range devices {
		fit, needed := d.GPUStandbys(nics, protocols)
		cure = cmp.Or(cure, needed)
		if name := d.Rails.Names(nics, "+") + ": "; len(d.Standbys) > 0 {
			if forAll = append(forAll, name+d.Standbys.Names(nics, " ")); len(fit) > 0 {
				forGPU = append(forGPU, name+fit.Names(nics, " "))
			}
		}
	}
	list := func(entries []string) string {
		if len(entries) == 0 {
			return "(no standby)"
		}
		return "(standbys " + strings.Join(entries, "; ") + ")"
	}
	if cure == "" {
		return list(forAll)
	}
	return fmt.Sprintf("%s for receiving GPU memory, as farther NICs need you to %s; for all else %s", list(forGPU), cure, list(forAll))
}
