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
	"weft/plugin/rails"
)

// checkStandbys says which standbys may receive into GPU memory. The plugin's own
// line is not enough: it was started with no GPU runtime, and a bare tree has none.
func (e *examination) checkStandbys(file *topo.Element) {
	nics, wanted := e.gpuNICs(), e.settings.Rails
	if !e.settings.Failover || len(nics) < 2 || len(e.machine.GPUs()) == 0 {
		return
	}
	if len(e.ports) == 0 { // the plugin has grouped them already
		wanted.Groups = nil
	}
	wanted.Listed = wanted.Listed || len(e.ports) == 0 || !e.settings.IB.MergeNICs
	groups, err := rails.Arrange(e.root, nics, wanted)
	if err != nil {
		return // the plugin reports that
	}
	network := protocol.Network{TakesGPU: true, Vendor: gdr.NVIDIA}
	if e.rccl {
		network.Vendor = gdr.AMD
	}
	protocols := network.Terms(e.facts.Env.Lookup)
	for _, d := range rails.WithStandbys(nics, groups, rails.NewLayout(e.machine.Machine, file, nics)) {
		if !transport.TakesGPU(rails.Pick(d.Rails, nics)) || len(d.Standbys) == 0 {
			continue
		}
		name := d.Rails.Names(nics, "+")
		fit, cure := d.GPUStandbys(nics, protocols)
		if len(fit) > 0 {
			e.tell(topicFailover, "%s receives GPU memory by the standbys %s", name, fit.Names(nics, " "))
			continue
		}
		e.tell(topicFailover, "%s has no standby for receiving GPU memory", name)
		if len(d.Rails) == 1 {
			e.Findings.Add(finding.Finding{
				Severity: finding.Note, ID: "standby", Title: "after the loss of a link, a receiver of GPU memory will wait for it to return",
				Evidence: []string{fmt.Sprintf("%s: %s may not write the memory of its GPU from so far", name, d.Far.Names(nics, " "))},
				Cure:     "To let farther NICs stand in, at some cost in speed, " + cure + " on every rank",
			})
		}
	}
}

// gpuNICs describes the verbs ports or, without any, libfabric's devices on NICs.
func (e *examination) gpuNICs() (nics []transport.RailInfo) {
	for i, port := range e.ports {
		verdict := e.verdicts[i]
		nics = append(nics, transport.RailInfo{
			Name: port.Identity.Name, Transport: fmt.Sprint(port.LinkLayer), PCIPath: port.Identity.PCIPath, Port: port.Identity.Port, SpeedMbps: port.RateMbps,
			// In a job, a trial may well turn an unknown into a yes.
			GPU: verdict.Answer() != gdr.No, StrictOrder: true,
		})
	}
	for _, device := range e.facts.Weft.Devices {
		if len(e.ports) == 0 && e.settings.GDR.Or(true) && !e.isInterface(device.Name) {
			nics = append(nics, transport.RailInfo{Name: device.Name, PCIPath: device.PCIPath, GPU: true})
		}
	}
	return nics
}

// isInterface reports whether a device, such as eth0+eth1, is made of IP interfaces.
func (e *examination) isInterface(device string) bool {
	first, _, _ := strings.Cut(device, "+")
	return slices.ContainsFunc(e.facts.Links, func(l netif.Link) bool { return l.Name == first })
}
