package doctor

import (
	"fmt"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/tool/finding"
)

func (e *examination) checkInterfaces() {
	if !e.facts.Probed {
		return
	}
	if e.facts.LinksError != "" {
		e.cite(finding.Finding{
			Severity: finding.Problem, ID: "interface", Title: "the interfaces cannot be listed", Cure: "Let the job open netlink sockets",
		}, e.facts.LinksError)
		return
	}
	chosen, warnings, err := netif.Select(e.facts.Links, e.settings, e.facts.Resolve)
	e.cite(finding.Finding{
		Severity: finding.Warning, ID: "interface", Title: "the choice of interfaces may not be as meant",
		Cure: "Name the interfaces in " + config.EnvInterfaces,
	}, warnings...)
	if err != nil {
		e.tell(topicInterfaces, "none")
		e.cite(finding.Finding{
			Severity: finding.Problem, ID: "interface", Title: "weft finds no interface",
			Cure: "Name a running interface with an address in " + config.EnvInterfaces + ", or unset it",
		}, err.Error())
	}
	for _, nic := range chosen {
		nic.Describe(e.root)
		e.interfaces = append(e.interfaces, nic)
		mtu := e.facts.LinkMTU(nic.Name)
		e.Rails = append(e.Rails, Rail{Name: nic.Name, Address: nic.Addr.String(), MTU: mtu, SpeedMbps: nic.SpeedMbps})
		e.tell(topicInterfaces, "%s %s, MTU %d, %s", nic.Name, nic.Addr, mtu, speed(nic.SpeedMbps))
		e.checkFlaps(nic.Name, "/sys/class/net/"+nic.Name+"/carrier_down_count")
	}
	e.checkBootstrap()
}

// checkBootstrap covers the connections that NCCL makes by itself, before any plugin has a say.
func (e *examination) checkBootstrap() {
	reason := e.shown(config.EnvInterfaces)
	_, hasCommID := e.facts.Env[config.EnvCommID]
	if hasCommID {
		reason = e.shown(config.EnvCommID)
	}
	pick, err := netif.Bootstrap(e.facts.Links, e.facts.Env.Lookup, e.facts.Resolve)
	if err != nil {
		e.tell(topicBootstrap, "%s itself finds no interface", e.library())
		e.Findings.Add(finding.Finding{
			Severity: finding.Problem, ID: "bootstrap", Title: e.library() + " itself finds no interface, and will fail to start",
			Evidence: []string{err.Error()}, Cure: e.bootstrapCure(),
		})
		return
	}
	e.tell(topicBootstrap, "%s itself will use %s %s (%s)", e.library(), pick.Name, pick.Addr, reason)
	f := finding.Finding{ID: "bootstrap", Evidence: []string{fmt.Sprintf("%s: it picks %s %s", reason, pick.Name, pick.Addr)}, Cure: e.bootstrapCure()}
	unmeant := !hasCommID && len(e.interfaces) > 0 && !slices.ContainsFunc(e.interfaces, func(i netif.Interface) bool { return i.Name == pick.Name })
	switch {
	case unmeant && isLocal(pick):
		f.Severity, f.Title = finding.Problem, e.library()+" itself picks an interface that peers cannot reach"
	case unmeant:
		f.Severity, f.Title = finding.Warning, e.library()+" itself picks an interface that was not meant"
	case isLocal(pick):
		f.Severity, f.Title = finding.Warning, "a job can run on this host only"
	default:
		return
	}
	e.Findings.Add(f)
}

// isLocal is true of loopback and of the bridges behind which a host keeps its containers and guests.
func isLocal(nic netif.Interface) bool {
	return nic.Loopback || strings.HasPrefix(nic.Name, "docker") || strings.HasPrefix(nic.Name, "virbr")
}

func (e *examination) bootstrapCure() string {
	if _, isSet := e.facts.Env[config.EnvCommID]; isSet {
		return "Set " + config.EnvCommID + " to HOST:PORT, on a subnet that all hosts share, or unset it"
	}
	if len(e.interfaces) > 0 && !isLocal(e.interfaces[0]) {
		if e.settings.Interfaces.IsEmpty() {
			return "Unset " + config.EnvInterfaces
		}
		if clean := e.settings.Interfaces; clean.Match(e.interfaces[0].Name) {
			return "Set " + config.EnvInterfaces + "=" + clean.String()
		}
		return "Set " + config.EnvInterfaces + "=" + e.interfaces[0].Name
	}
	automatic, _, _ := netif.Select(e.facts.Links, config.Settings{}, e.facts.Resolve)
	if len(automatic) > 0 && !isLocal(automatic[0]) {
		return "Name an interface that other hosts reach, such as " + config.EnvInterfaces + "=" + automatic[0].Name
	}
	return "Bring up an interface that other hosts reach, and give it an address"
}
