package generate

import (
	"cmp"
	"fmt"

	"weft/internal/host/topo"
)

// linkOf is the real link of a guest's device. The device itself knows best,
// since the port above it is emulated.
func (p *plan) linkOf(d *topo.Device) (topo.Link, error) {
	switch {
	case p.Link.Known():
		return p.Link, nil
	case d.Kind == topo.GPU && d.Rated.Implausible():
		return topo.Link{}, fmt.Errorf("GPU %s claims a link of %s, which cannot be the real one; "+
			"see lspci -vv on the hypervisor, and give GT/s and lanes as in --link 32x16", d.ID, d.Rated)
	case d.Rated.Implausible():
		return topo.Link{}, nil
	}
	return d.Rated, nil
}

// fastest is the best link among some nodes: a switch is at least as fast as what it holds.
func fastest(nodes []*topo.Node) (best topo.Link) {
	for _, node := range nodes {
		if node.Link.Known() && (!best.Known() || node.Link.GBs() > best.GBs()) {
			best = node.Link
		}
	}
	return best
}

// completeLinks gives a switch's link to it, and to the devices in it that have none.
func (p *plan) completeLinks(bridge *topo.Node) {
	if !bridge.Link.Known() || bridge.Link.Implausible() {
		bridge.Link = cmp.Or(p.Link, fastest(bridge.Children))
	}
	for _, child := range bridge.Children {
		if !child.Link.Known() {
			child.Link = bridge.Link
		}
	}
}
