package topo

import (
	"fmt"
	"slices"
	"strings"

	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

// CheckTree reports what in the PCI tree itself will slow a job: a guest that hides
// its switches, and links that claim next to no bandwidth.
func CheckTree(m *Machine, view *topo.View) []finding.Finding {
	findings := slowLinks(m, view)
	nics := m.Select(func(d *topo.Device) bool { return d.RDMA })
	var far []string
	for _, gpu := range m.GPUs() {
		if !slices.ContainsFunc(nics, func(nic *topo.Device) bool { return view.Distance(gpu.ID, nic.ID) <= topo.DefaultGDRLevel }) {
			far = append(far, string(gpu.ID))
		}
	}
	if m.Guest && len(nics) > 0 && len(far) > 0 {
		findings = append(findings, finding.Finding{
			Severity: finding.Warning, ID: "flat",
			Title: "in this VM no RDMA NIC shares a switch with GPU " + strings.Join(far, ", ") + ", so NCCL leaves GPUDirect off there",
			Cure:  "if they share one on the hypervisor, write a topology file with weft topo generate",
		})
	}
	return findings
}

func slowLinks(m *Machine, view *topo.View) (findings []finding.Finding) {
	seen := map[*topo.Node]bool{}
	for _, gpu := range m.GPUs() {
		for n := view.NodeOf(gpu.ID); n != nil && !seen[n]; n = n.Parent() {
			if seen[n] = true; n.Link.Implausible() {
				findings = append(findings, finding.Finding{
					Severity: finding.Warning, ID: "slow-link", Line: n.Line,
					Title: fmt.Sprintf("NCCL plans for %s at %s %s; emulated bridges claim such links", n.Link, n.Kind, n.ID),
					Cure:  "give the real link_speed and link_width in a topology file; weft topo generate does",
				})
			}
		}
	}
	return findings
}
