package topo

import (
	"slices"
	"strings"
)

// broadcomChips has the switches that show as two levels and that NCCL takes as
// one: the outer model and the inner, less the last three digits.
var broadcomChips = []struct{ outer, inner Model }{
	{Model{"0x1000", "0xc010", "0x1000", "0xa"}, Model{"0x1000", "0xc010", "0x1000", "0xa"}},
	{Model{"0x1000", "0xc030", "0x1000", "0x0"}, Model{"0x1000", "0xc030", "0x1000", "0x1"}},
}

func (m Model) isOf(family Model) bool {
	variant := m.SubsystemDevice
	m.SubsystemDevice = family.SubsystemDevice
	return m == family && strings.HasPrefix(variant, family.SubsystemDevice)
}

func (n *Node) flattenBroadcom() {
	for _, chip := range broadcomChips {
		if n.Kind != Switch || !n.model.isOf(chip.outer) {
			continue
		}
		children := slices.Clone(n.Children)
		n.Children = nil
		for _, child := range children {
			if child.Kind != Switch || !child.model.isOf(chip.inner) {
				n.adopt(child)
				continue
			}
			n.Linked = append(n.Linked, child.Linked...)
			for _, grandchild := range child.Children {
				n.adopt(grandchild)
			}
		}
	}
	for _, child := range n.Children {
		child.flattenBroadcom()
	}
}
