package rails

// NCCL knows a device by its first rail's PCI address, and plans no more traffic for it
// than fits the link there. A device of several cards needs a topology that says more.

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/host/topo"
)

// enough lets a link pass that only rounding makes too slow, as 48 GB/s for 400 Gb/s.
const enough = 0.9

// Cards splits a group by the PCI slots of its rails.
func (g Group) Cards(nics []transport.RailInfo) (cards []Group) {
	for _, i := range g {
		at := slices.IndexFunc(cards, func(card Group) bool { return busID(nics[card[0]]).Slot() == busID(nics[i]).Slot() })
		if at < 0 {
			at, cards = len(cards), append(cards, nil)
		}
		cards[at] = append(cards[at], i)
	}
	return cards
}

// narrowLinks returns the nodes whose links hold NCCL's plan for a group below what
// its cards carry together, and that bandwidth in GB/s.
func (l Layout) narrowLinks(nics []transport.RailInfo, g Group) (narrow []*topo.Node, gbs float64) {
	cards := g.Cards(nics)
	if len(l.gpus) == 0 || len(cards) < 2 {
		return nil, 0
	}
	var nodes []*topo.Node
	for _, card := range cards {
		id := busID(nics[card[0]])
		node := l.view.NodeOf(id)
		if node == nil {
			return nil, 0
		}
		nodes, gbs = append(nodes, node), gbs+bandwidth(l.machine.Device(id).Link, Pick(card, nics))
	}
	// A switch's own link is rightly stated if all the cards are behind it, and is not crossed if a GPU is.
	for node := nodes[0]; node.Kind != topo.CPU && !l.holdsGPU(node) && slices.ContainsFunc(nodes, node.Lacks); node = node.Parent() {
		if node.Link.GBs() < enough*gbs {
			narrow = append(narrow, node)
		}
	}
	return narrow, gbs
}

// bandwidth is a card's, in GB/s. A guest may not be shown its link.
func bandwidth(link topo.Link, ports []transport.RailInfo) (gbs float64) {
	for _, port := range ports {
		gbs += float64(port.SpeedMbps) / 8000
	}
	if link.Known() {
		return min(gbs, link.GBs())
	}
	return gbs
}

func (l Layout) holdsGPU(node *topo.Node) bool {
	return slices.ContainsFunc(l.gpus, func(gpu *topo.Device) bool { return !node.Lacks(l.view.NodeOf(gpu.ID)) })
}

// Underrates reports whether NCCL would plan for much less than the group's cards carry together.
func (l Layout) Underrates(nics []transport.RailInfo, g Group) bool {
	narrow, _ := l.narrowLinks(nics, g)
	return len(narrow) > 0
}

// Widen states in a topology file what each group's cards carry together, as NCCL does for
// NICs that it fuses itself. The layout must be of that file. It reports whether that was needed.
func (l Layout) Widen(file topo.Draft, nics []transport.RailInfo, groups []Group) bool {
	carried := map[*topo.Node]float64{}
	for _, g := range groups {
		narrow, gbs := l.narrowLinks(nics, g)
		for _, node := range narrow {
			carried[node] += gbs
		}
	}
	for node, gbs := range carried {
		file.SetLink(node, topo.LinkFor(gbs))
	}
	return len(carried) > 0
}

// SplitUnderrated leaves the cards of such groups apart, for NCCL to deal out.
func (l Layout) SplitUnderrated(nics []transport.RailInfo, groups []Group) (split []Group) {
	for _, g := range groups {
		if l.Underrates(nics, g) {
			split = append(split, g.Cards(nics)...)
		} else {
			split = append(split, g)
		}
	}
	return split
}
