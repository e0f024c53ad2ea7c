package doctor

import (
	"fmt"
	"slices"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/tool/finding"
)

func (c *checker) checkInterfaces() {
	if !c.facts.Probed {
		return
	}
	if c.facts.LinksError != "" {
		c.cite(finding.Finding{
			Severity: finding.Problem, ID: "interface", Title: "the interfaces cannot be listed", Cure: "Let the job open netlink sockets",
		}, c.facts.LinksError)
		return
	}
	chosen, warnings, err := netif.Select(c.facts.Links, c.settings, c.facts.Resolve)
	c.cite(finding.Finding{
		Severity: finding.Warning, ID: "interface", Title: "the choice of interfaces may not be as meant",
		Cure: "Name the interfaces in " + config.EnvInterfaces,
	}, warnings...)
	if err != nil {
		c.describe(topicInterfaces, "none")
		c.cite(finding.Finding{
			Severity: finding.Problem, ID: "interface", Title: "weft finds no interface",
			Cure: "Name a running interface with an address in " + config.EnvInterfaces + ", or unset it",
		}, err.Error())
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
		mtu := c.facts.LinkMTU(nic.Name)
		c.Rails = append(c.Rails, Rail{Name: nic.Name, Address: nic.Addr.String(), MTU: mtu, SpeedMbps: nic.SpeedMbps})
		c.describe(topicInterfaces, "%s %s, MTU %d, %s", nic.Name, nic.Addr, mtu, speed(nic.SpeedMbps))
		c.checkFlaps(nic.Name, "/sys/class/net/"+nic.Name+"/carrier_down_count")
	}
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
	c.cite(finding.Finding{
		Severity: finding.Note, ID: "interface", Title: "over TCP, NICs on one subnet will send by one of them while that has its link",
		Cure: "Enable IPv6 on them, or set net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2 on every host",
	}, evidence...)
}

// checkBootstrap covers the connections that NCCL makes by itself, before any plugin has a say.
func (c *checker) checkBootstrap() {
	reason := c.shown(config.EnvInterfaces)
	_, hasCommID := c.facts.Env[config.EnvCommID]
	if hasCommID {
		reason = c.shown(config.EnvCommID)
	}
	pick, err := netif.Bootstrap(c.facts.Links, c.facts.Env.Lookup, c.facts.Resolve)
	if err != nil {
		c.describe(topicBootstrap, "%s itself finds no interface", c.library())
		c.Findings.Add(finding.Finding{
			Severity: finding.Problem, ID: "bootstrap", Title: c.library() + " itself finds no interface, and will fail to start",
			Evidence: []string{err.Error()}, Cure: c.bootstrapCure(),
		})
		return
	}
	c.describe(topicBootstrap, "%s itself will use %s %s (%s)", c.library(), pick.Name, pick.Addr, reason)
	f := finding.Finding{ID: "bootstrap", Evidence: []string{fmt.Sprintf("%s: it picks %s %s", reason, pick.Name, pick.Addr)}, Cure: c.bootstrapCure()}
	unintended := !hasCommID && len(c.interfaces) > 0 && !slices.ContainsFunc(c.interfaces, func(i netif.Interface) bool { return i.Name == pick.Name })
	switch {
	case unintended && c.isLocal(pick):
		f.Severity, f.Title = finding.Problem, c.library()+" itself picks an interface that peers cannot reach"
	case unintended:
		f.Severity, f.Title = finding.Warning, c.library()+" itself picks an interface that was not meant"
	case c.isLocal(pick):
		f.Severity, f.Title = finding.Warning, "a job can run on this host only"
	default:
		return
	}
	c.Findings.Add(f)
}

func (c *checker) isLocal(nic netif.Interface) bool {
	return netif.IsHostLocal(c.facts.Links, nic.Name)
}

func (c *checker) bootstrapCure() string {
	if _, isSet := c.facts.Env[config.EnvCommID]; isSet {
		return "Set " + config.EnvCommID + " to HOST:PORT, on a subnet that all hosts share, or unset it"
	}
	if len(c.interfaces) > 0 && !c.isLocal(c.interfaces[0]) {
		if c.settings.Interfaces.IsEmpty() {
			return "Unset " + config.EnvInterfaces
		}
		if clean := c.settings.Interfaces; clean.Match(c.interfaces[0].Name) {
			return "Set " + config.EnvInterfaces + "=" + clean.String()
		}
		return "Set " + config.EnvInterfaces + "=" + c.interfaces[0].Name
	}
	automatic, _, _ := netif.Select(c.facts.Links, config.Settings{}, c.facts.Resolve)
	if len(automatic) > 0 && !c.isLocal(automatic[0]) {
		return "Name an interface that other hosts reach, such as " + config.EnvInterfaces + "=" + automatic[0].Name
	}
	return "Bring up an interface that other hosts reach, and give it an address"
}
