package topo

import (
	"slices"
)

// Distance is NCCL's class of a PCI path. The numbers are those of
// NCCL_NET_GDR_LEVEL. Paths over NVLink or C2C do not show in sysfs.
type Distance int

// The distances, from near to far.
const (
	PIX Distance = iota + 1 // one switch
	PXB                     // several switches
	PHB                     // through the CPU
	SYS                     // between NUMA nodes
)

// DefaultGDRLevel is the farthest that NCCL and RCCL use GPUDirect over PCI unless told otherwise.
const DefaultGDRLevel = PXB

func (d Distance) String() string { return [...]string{"LOC", "PIX", "PXB", "PHB", "SYS"}[d] }

// MarshalText gives the name.
func (d Distance) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// Distance is that between two devices. One that is not in the view is far from all.
func (v *View) Distance(a, b BusID) Distance {
	from, to := v.placed[a].ancestors(), v.placed[b].ancestors()
	if len(from) == 0 || len(to) == 0 {
		return SYS
	}
	if from[0] == to[0] && from[0].Kind != CPU {
		return PIX
	}
	for _, x := range from[:len(from)-1] {
		for _, y := range to[:len(to)-1] {
			if x == y || slices.Contains(x.Linked, y.ID) || slices.Contains(y.Linked, x.ID) {
				return PXB
			}
		}
	}
	if from[len(from)-1] == to[len(to)-1] {
		return PHB
	}
	return SYS
}

// ancestors lists the nodes above n, the CPU last.
func (n *Node) ancestors() (above []*Node) {
	for ; n != nil && n.parent != nil; n = n.parent {
		above = append(above, n.parent)
	}
	return above
}
