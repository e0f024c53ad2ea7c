package doctor

// NICs that differ from the host's others. A collective runs at the pace of its slowest NIC, and
// InfiniBand and RoCE cannot talk to each other.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// alike are NICs of one link type and speed.
type alike struct {
	link  rdma.LinkLayer
	mbps  int
	names []string
}

type kinds []alike

func (k *kinds) add(name string, link rdma.LinkLayer, mbps int) {
	at := slices.IndexFunc(*k, func(a alike) bool { return a.link == link && a.mbps == mbps })
	if at < 0 {
		at, *k = len(*k), append(*k, alike{link: link, mbps: mbps})
	}
	(*k)[at].names = append((*k)[at].names, name)
}

// best is the kind that carries the most. It is no finding if only an unknown speed differs.
func (k kinds) best() (best alike, othersDiffer bool) {
	if len(k) == 0 {
		return alike{}, false
	}
	best = slices.MaxFunc(k, func(a, b alike) int {
		return cmp.Or(cmp.Compare(a.mbps*len(a.names), b.mbps*len(b.names)), cmp.Compare(a.mbps, b.mbps))
	})
	return best, slices.ContainsFunc(k, func(a alike) bool { return a.link != best.link || a.mbps != best.mbps && a.mbps > 0 })
}

func (c *checker) addUnequal(k kinds, what string, cure advice.Cure) {
	f := finding.Finding{
		Severity: finding.Warning, ID: "mixed-speeds", Title: what + " differ in speed, and a job may run at the pace of the slowest",
		Cure: c.spell(cure.Between("if they should be equal, check the cable and the switch port. Otherwise ", "")),
	}
	if slices.ContainsFunc(k, func(a alike) bool { return a.link != k[0].link }) {
		f.ID, f.Title, f.Cure = "mixed-links", what+" are on InfiniBand and on Ethernet, which cannot talk to each other", c.spell(cure)
	}
	for _, a := range k {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s: %s", strings.Join(a.names, " "), strings.TrimSpace(string(a.link)+" "+speed(a.mbps))))
	}
	c.Findings.Add(f)
}

func (c *checker) checkUnequalPorts() {
	var k kinds
	for _, port := range c.ports {
		k.add(port.String(), port.LinkLayer, port.RateMbps)
	}
	if best, differ := k.best(); differ {
		others := func(port rdma.Choice) bool { return !slices.Contains(best.names, port.String()) }
		c.addUnequal(k, "the RDMA ports", rdma.Only(c.devices, slices.DeleteFunc(slices.Clone(c.ports), others)))
	}
}

// checkUnequalInterfaces is for a job whose data goes over them.
func (c *checker) checkUnequalInterfaces() {
	var k kinds
	for _, nic := range c.interfaces {
		if !c.isLocal(nic) && slices.ContainsFunc(c.facts.Weft.Devices, func(d probe.Device) bool { return slices.Contains(strings.Split(d.Name, "+"), nic.Name) }) {
			k.add(nic.Name, "", nic.SpeedMbps)
		}
	}
	if best, differ := k.best(); differ {
		c.addUnequal(k, "the interfaces", advice.Set(config.EnvInterfaces, netif.Naming(c.facts.Links, best.names).String()))
	}
}
