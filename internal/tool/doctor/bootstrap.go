package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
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
	add := func(severity finding.Severity, title, evidence string) {
		c.Findings.Add(finding.Finding{Severity: severity, ID: "bootstrap", Title: title, Evidence: []string{evidence}, Cure: c.spell(c.bootstrapCure())})
	}
	pick, err := rules.Bootstrap(c.facts.Links, c.facts.Env.Lookup, c.facts.Resolve)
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
	}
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
	case (flaw == netif.HostLocal || flaw == netif.Scoped) && c.isMeantForOtherHosts():
		return finding.Problem, unreachable
	case flaw == netif.HostLocal:
		return finding.Warning, "a job can run on this host only"
	case flaw == netif.Scoped || flaw == netif.Tentative || flaw == netif.SelfAssigned && c.isMeantForOtherHosts():
		return finding.Warning, c.library() + " itself picks an address that peers may not reach"
	case !c.hasCommID() && len(c.interfaces) > 0 && !slices.ContainsFunc(c.interfaces, func(i netif.Interface) bool { return i.Name == pick.Name }):
		return finding.Warning, c.library() + " itself picks an interface that was not meant"
	}
	return "", ""
}

// isMeantForOtherHosts is false if the settings or the host allow only a local job.
func (c *checker) isMeantForOtherHosts() bool {
	if c.hasCommID() {
		host, _ := netif.SplitCommID(c.settings.CommID)
		_, notLiteral := netip.ParseAddr(host)
		return notLiteral != nil && host != "localhost" // as when /etc/hosts gives the host's own name 127.0.1.1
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

func (c *checker) bootstrapCure() advice.Cure {
	switch clean := c.settings.CommID; {
	case !c.hasCommID():
		return netif.Cure(c.facts.Links, c.settings)
	case clean != "" && clean != c.facts.Env[config.EnvCommID].Value:
		return advice.Write(config.EnvCommID, clean)
	}
	return advice.Unset(config.EnvCommID).Between("name an address on a subnet that all hosts share, or ", "")
}
