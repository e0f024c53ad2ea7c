package topo

import (
	"fmt"
	"slices"
	"strings"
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

// Nearest returns those of the NICs that are closest to a GPU, and their distance.
func (v *View) Nearest(gpu BusID, nics []*Device) (nearest []*Device, distance Distance) {
	distance = SYS
	for _, nic := range nics {
		switch d := v.Distance(gpu, nic.ID); {
		case d < distance:
			nearest, distance = []*Device{nic}, d
		case d == distance:
			nearest = append(nearest, nic)
		}
	}
	return nearest, distance
}

// Findings says what in the tree itself will slow a job: a guest that hides
// its switches, and links that claim next to no bandwidth.
func (v *View) Findings() []Finding {
	findings := v.slowLinks()
	nics := v.machine.Select(func(d *Device) bool { return d.RDMA })
	var far []string
	for _, gpu := range v.machine.GPUs() {
		if _, distance := v.Nearest(gpu.ID, nics); distance > DefaultGDRLevel {
			far = append(far, string(gpu.ID))
		}
	}
	if v.machine.Guest && len(nics) > 0 && len(far) > 0 {
		findings = append(findings, Finding{
			Severity: Warning, Code: "flat",
			Problem: "in this VM no RDMA NIC shares a switch with GPU " + strings.Join(far, ", ") + ", so NCCL leaves GPUDirect off there",
			Cure:    "if they share one on the hypervisor, write a topology file with weft topo generate",
		})
	}
	return findings
}

func (v *View) slowLinks() (findings []Finding) {
	seen := map[*Node]bool{}
	for _, gpu := range v.machine.GPUs() {
		for n := v.placed[gpu.ID]; n != nil && !seen[n]; n = n.parent {
			if seen[n] = true; n.Link.Implausible() {
				findings = append(findings, Finding{
					Severity: Warning, Code: "slow-link", Line: n.line,
					Problem: fmt.Sprintf("NCCL plans for %s at %s %s; emulated bridges claim such links", n.Link, n.Kind, n.ID),
					Cure:    "give the real link_speed and link_width in a topology file; weft topo generate does",
				})
			}
		}
	}
	return findings
}
