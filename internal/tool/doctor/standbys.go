package doctor

import (
	"fmt"
	"slices"
	"strings"

	"weft/endpoint/transport"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/topo"
	"weft/internal/protocol"
	"weft/internal/tool/finding"
	"weft/internal/wire"
	"weft/plugin/rails"
)

// checkStandbys says which standbys may receive into GPU memory. The plugin's own
// line is not enough: it was started with no GPU runtime, and a bare tree has none.
func (c *checker) checkStandbys(file *topo.Element) {
	nics, wanted := c.gpuNICs(), c.settings.Rails
	if c.use == onlyProfiler || !c.settings.Failover || len(nics) < 2 || len(c.machine.GPUs()) == 0 {
		return
	}
	if len(c.ports) == 0 { // the plugin has grouped them already
		wanted.Groups = nil
	}
	wanted.Listed = wanted.Listed || len(c.ports) == 0 || !c.settings.IB.MergeNICs
	groups, err := rails.Arrange(c.root, nics, wanted)
	if err != nil {
		return // the plugin reports that
	}
	network := protocol.Network{TakesGPU: true, Vendor: gdr.NVIDIA}
	if c.rccl {
		network.Vendor = gdr.AMD
	}
	protocols := network.Terms(c.facts.Env.Lookup)
	layout := rails.NewLayout(c.machine.Machine, file, nics)
	if !wanted.Listed {
		groups = layout.SplitUnderrated(nics, groups)
	}
	for _, d := range rails.WithStandbys(nics, groups, layout, wire.MaxListedRails) {
		if !transport.TakesGPU(rails.Pick(d.Rails, nics)) || len(d.Standbys) == 0 {
			continue
		}
		name := d.Rails.Names(nics, "+")
		fit, cure := d.GPUStandbys(nics, protocols)
		if len(fit) > 0 {
			c.describe(topicFailover, "%s receives GPU memory by the standbys %s", name, rails.Brief(rails.Pick(fit, nics)))
			continue
		}
		c.describe(topicFailover, "%s has no standby for receiving GPU memory", name)
		if len(d.Rails) == 1 && cure != "" {
			c.Findings.Add(finding.Finding{
				Severity: finding.Note, ID: "standby", Title: "after the loss of a link, a receiver of GPU memory will wait for it to return",
				Evidence: []string{fmt.Sprintf("%s: %s may not write the memory of its GPU from so far", name, rails.Brief(rails.Pick(d.Far, nics)))},
				Cure:     "To let farther NICs stand in, at some cost in speed, " + cure + " on every rank",
			})
		}
	}
}

// gpuNICs describes the verbs ports or, without any, libfabric's devices on NICs.
func (c *checker) gpuNICs() (nics []transport.RailInfo) {
	for i, port := range c.ports {
		result := c.gdrResults[i]
		nics = append(nics, transport.RailInfo{
			Name: port.Identity.Name, Transport: fmt.Sprint(port.LinkLayer), PCIPath: port.Identity.PCIPath, Port: port.Identity.Port, SpeedMbps: port.RateMbps,
			RailID: port.Rail, PlaneID: port.Plane,
			// In a job, a test registration may well turn an unknown into a yes.
			GPU: result.Answer() != gdr.No, StrictOrder: true,
		})
	}
	for _, device := range c.facts.Weft.Devices {
		if len(c.ports) == 0 && c.settings.GDR.Or(true) && !c.isInterface(device.Name) {
			nics = append(nics, transport.RailInfo{Name: device.Name, PCIPath: device.PCIPath, GPU: true})
		}
	}
	return nics
}

// isInterface reports whether a device, such as eth0+eth1, is made of IP interfaces.
func (c *checker) isInterface(device string) bool {
	first, _, _ := strings.Cut(device, "+")
	return slices.ContainsFunc(c.facts.Links, func(l netif.Link) bool { return l.Name == first })
}
