package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/tool/finding"
)

// checkBootstrap covers the connections that NCCL makes by itself, before any plugin has a say.
func (c *checker) checkBootstrap() {
	rules, reason := netif.CurrentRules, c.shown(config.EnvInterfaces)
	if c.rccl {
		rules = netif.OldRules
	}
	if c.hasCommID() {
		reason = c.shown(config.EnvCommID)
	}
	pick, err := rules.Bootstrap(c.facts.Links, c.facts.Env.Lookup, c.facts.Resolve)
	cure := c.bootstrapCure(pick)
	add := func(severity finding.Severity, title, evidence string) {
		c.Findings.Add(finding.Finding{Severity: severity, ID: "bootstrap", Title: title, Evidence: []string{evidence}, Cure: c.spell(cure)})
	}
	if err == nil {
		c.describe(topicBootstrap, "%s itself will use %v (%s)", c.library(), pick, reason)
	} else {
		c.describe(topicBootstrap, "%s itself finds no interface", c.library())
	}
	old, oldErr := netif.OldRules.Bootstrap(c.facts.Links, c.facts.Env.Lookup, c.facts.Resolve)
	differs := oldErr == nil && old.String() != pick.String()
	if differs {
		c.describe(topicBootstrap, "NCCL before 2.28 will use %v", old)
	}
	if err != nil {
		add(finding.Problem, c.library()+" itself finds no interface, and will fail to start", err.Error())
	} else if severity, title := c.judgeBootstrap(pick); title != "" {
		add(severity, title, c.describePick(reason, pick))
	} else if differs && old.Flaw(c.facts.Links) != "" {
		add(finding.Warning, "NCCL before 2.28 picks an interface that peers cannot reach", c.describePick(reason, old))
	} else if better := c.betterThanPointToPoint(pick); better != "" {
		cure = advice.Set(config.EnvInterfaces, netif.Naming(c.facts.Links, []string{better}).String())
		add(finding.Warning, c.library()+mayNotReach, c.describePick(reason, pick)+", whose subnet has room for no third host, as on a link to a BMC, a DPU or a VPN")
	}
}

const mayNotReach = " itself picks an address that peers may not reach"

// betterThanPointToPoint returns the interface of the default route, if nobody asked for the pick and it has a tiny subnet.
// RoCE rails often have such subnets, and routes to go with them.
func (c *checker) betterThanPointToPoint(pick netif.Pick) string {
	const mostHostBits = 2
	isTiny := slices.ContainsFunc(c.addressesOf(pick), func(p netip.Prefix) bool { return p.Addr() == pick.Addr && p.Addr().BitLen()-p.Bits() <= mostHostBits })
	isRail := slices.ContainsFunc(c.devices, func(d rdma.Device) bool {
		return slices.ContainsFunc(d.Ports, func(p rdma.Port) bool { return p.Netdev == pick.Name })
	})
	routed := slices.DeleteFunc(slices.Clone(c.facts.Links), func(l netif.Link) bool { return !l.DefaultRoute || !l.Running })
	if filter := c.settings.Interfaces; !isTiny || isRail || c.hasCommID() || !filter.IsEmpty() && !filter.Exclude ||
		len(routed) == 0 || slices.ContainsFunc(routed, func(l netif.Link) bool { return l.Name == pick.Name }) {
		return ""
	}
	return routed[0].Name
}

func (c *checker) addressesOf(pick netif.Pick) []netip.Prefix {
	return netif.Named(c.facts.Links, pick.Name).Addrs
}

// hidesOwnAddress reports a link-local pick that comes before a routable address of the same interface.
func (c *checker) hidesOwnAddress(pick netif.Pick) bool {
	return pick.Addr.Is4() && pick.Addr.IsLinkLocalUnicast() &&
		slices.ContainsFunc(c.addressesOf(pick), func(p netip.Prefix) bool { return p.Addr().Is4() && !p.Addr().IsLinkLocalUnicast() })
}

func (c *checker) describePick(reason string, pick netif.Pick) string {
	if flaw := pick.Flaw(c.facts.Links); flaw != "" {
		return fmt.Sprintf("%s: it picks %v, which %s", reason, pick, flaw)
	}
	return fmt.Sprintf("%s: it picks %v", reason, pick)
}

// judgeBootstrap returns no title for a good pick.
func (c *checker) judgeBootstrap(pick netif.Pick) (severity finding.Severity, title string) {
	unreachable := c.library() + " itself picks an interface that peers cannot reach"
	switch flaw := pick.Flaw(c.facts.Links); {
	case flaw == netif.Down || flaw == netif.Duplicate:
		return finding.Problem, unreachable
	case (flaw == netif.HostLocal || flaw == netif.Scoped) && c.isMeantForOtherHosts(pick):
		return finding.Problem, unreachable
	case flaw == netif.HostLocal:
		return finding.Warning, "a job can run on this host only"
	case flaw == netif.Scoped || flaw == netif.Tentative || flaw == netif.SelfAssigned && c.isMeantForOtherHosts(pick):
		return finding.Warning, c.library() + mayNotReach
	case !c.hasCommID() && len(c.interfaces) > 0 && !slices.ContainsFunc(c.interfaces, func(i netif.Interface) bool { return i.Name == pick.Name }):
		return finding.Warning, c.library() + " itself picks an interface that was not meant"
	}
	return "", ""
}

// isMeantForOtherHosts is false if the settings or the host allow only a local job.
func (c *checker) isMeantForOtherHosts(pick netif.Pick) bool {
	if c.hasCommID() {
		host, _ := netif.SplitCommID(c.settings.CommID)
		_, notLiteral := netip.ParseAddr(host)
		return notLiteral != nil && host != "localhost" // as when /etc/hosts gives the host's own name 127.0.1.1
	}
	if c.hidesOwnAddress(pick) {
		return true
	}
	if c.settings.Interfaces.IsEmpty() {
		return netif.Cure(c.facts.Links, c.settings).Changes != nil
	}
	return slices.ContainsFunc(c.interfaces, func(nic netif.Interface) bool { return !c.isLocal(nic) && !nic.Addr.IsLinkLocalUnicast() })
}

func (c *checker) hasCommID() bool {
	_, isSet := c.facts.Env[config.EnvCommID]
	return isSet
}

func (c *checker) bootstrapCure(pick netif.Pick) advice.Cure {
	switch clean := c.settings.CommID; {
	case !c.hasCommID() && c.hidesOwnAddress(pick):
		return advice.Do(fmt.Sprintf("Remove %v from %s, as %s takes an interface's first address", pick.Addr, pick.Name, c.library()))
	case !c.hasCommID():
		return netif.Cure(c.facts.Links, c.settings)
	case clean != "" && clean != c.facts.Env[config.EnvCommID].Value:
		return advice.Write(config.EnvCommID, clean)
	}
	return advice.Unset(config.EnvCommID).Between("name an address on a subnet that all hosts share, or ", "")
}
