package doctor

import (
	"fmt"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/tool/finding"
)

func (c *checker) checkInterfaces() {
	if !c.facts.Probed {
		return
	}
	if c.facts.LinksError != "" {
		c.addIfAny(finding.Finding{
			Severity: finding.Problem, ID: "interface", Title: "the interfaces cannot be listed", Cure: "Let the job open netlink sockets",
		}, c.facts.LinksError)
		return
	}
	chosen, warnings, err := netif.Select(c.facts.Links, c.settings, c.facts.Resolve)
	c.cite(finding.Finding{
		Severity: finding.Warning, ID: "interface", Title: "the choice of interfaces may not be as meant",
	}, warnings...)
	if err != nil {
		c.describe(topicInterfaces, "none")
		c.cite(finding.Finding{
			Severity: finding.Problem, ID: "interface", Title: "weft finds no interface",
		}, advice.From(advice.Interface, err))
	} else {
		c.checkAbsent()
	}
	for _, nic := range chosen {
		if nic.Spare {
			c.describeSpare(nic)
			continue
		}
		nic.Describe(c.root)
		if mbps, known := c.facts.SpeedsMbps[nic.Name]; known {
			nic.SpeedMbps = mbps
		}
		c.interfaces = append(c.interfaces, nic)
		mtu := netif.Named(c.facts.Links, nic.Name).MTU
		c.Rails = append(c.Rails, Rail{Name: nic.Name, Address: nic.Addr.String(), MTU: mtu, SpeedMbps: nic.SpeedMbps})
		c.describe(topicInterfaces, "%s %s, MTU %d, %s", nic.Name, nic.Addr, mtu, speed(nic.SpeedMbps))
		c.checkFlaps(nic.Name, "/sys/class/net/"+nic.Name+"/carrier_down_count")
	}
	c.checkUnequalInterfaces()
	c.checkSharedSubnets()
	c.checkBootstrap()
}

// describeSpare leaves out the ports without an address, of which most are never used.
func (c *checker) describeSpare(nic netif.Interface) {
	switch {
	case !nic.Addr.IsValid():
	case c.isLocal(nic):
		c.describe(topicInterfaces, "%s %s, only a standby, as it seems to end on this host", nic.Name, nic.Addr)
	default:
		c.describe(topicInterfaces, "%s %s, down; it becomes a standby when it is up", nic.Name, nic.Addr)
	}
}

// checkSharedSubnets finds the NICs that nothing keeps apart from another on their subnet.
func (c *checker) checkSharedSubnets() {
	var evidence []string
	for _, nic := range c.interfaces {
		if other := netif.MixedWith(c.root, c.facts.Links, nic); other != "" {
			evidence = append(evidence, fmt.Sprintf("%s shares the subnet of %s with %s, and may use no IPv6 link-local address", nic.Name, nic.Addr, other))
		}
	}
	c.addIfAny(finding.Finding{
		Severity: finding.Note, ID: "interface", Title: "over TCP, NICs on one subnet will send by one of them while that has its link",
		Cure: "Enable IPv6 on them, or set net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2 on every host",
	}, evidence...)
}

func (c *checker) isLocal(nic netif.Interface) bool {
	return netif.IsHostLocal(c.facts.Links, nic.Name)
}

// checkAbsent finds the entries of the list that no interface answers to. The plugin is silent on
// them, since one list often serves several kinds of host.
func (c *checker) checkAbsent() {
	filter, present := c.settings.Interfaces, c.settings.Interfaces
	present.Entries = nil
	var absent []string
	for _, entry := range filter.Entries {
		alone := config.NameFilter{Exact: filter.Exact, Entries: []config.NameEntry{entry}}
		if slices.ContainsFunc(c.facts.Links, func(l netif.Link) bool { return alone.Match(l.Name) }) {
			present.Entries = append(present.Entries, entry)
		} else {
			absent = append(absent, config.Quote(entry.Name))
		}
	}
	if !filter.Exclude && absent != nil && !present.IsEmpty() {
		c.cite(finding.Finding{Severity: finding.Warning, ID: "interface", Title: "an interface that was asked for is not here"}, advice.Notice{
			Text: fmt.Sprintf("%s: there is no %s", c.shown(config.EnvInterfaces), strings.Join(absent, " or ")),
			Cure: advice.Set(config.EnvInterfaces, present.String()).Between("correct the name, look for the NIC in dmesg, or ", ""),
		})
	}
}
