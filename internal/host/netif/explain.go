package netif

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weft/internal/config"
)

// maxListed keeps a message within one log line on a host with many containers.
const maxListed = 8

// noMatchError says why nothing was chosen and what could be.
func noMatchError(links []Link, candidates []Interface, s config.Settings) error {
	if s.Interfaces.IsEmpty() {
		return fmt.Errorf("no running interface has an %s", addressKind(s.Family))
	}
	reasons := []string{"it excludes them all"}
	if !s.Interfaces.Exclude {
		reasons = nil
		for _, entry := range s.Interfaces.Entries {
			reasons = append(reasons, whyUnmatched(entry, links, s)...)
		}
	}
	listed := []string{}
	for _, candidate := range candidates {
		listed = append(listed, fmt.Sprintf("%s (%s)", candidate.Name, candidate.Addr))
	}
	return fmt.Errorf("%s matches no usable interface: %s. Candidates: %s",
		config.Show(config.EnvInterfaces, s.Interfaces.String()), brief(reasons, "; "), brief(listed, ", "))
}

func whyUnmatched(entry config.NameEntry, links []Link, s config.Settings) []string {
	host, _, _ := strings.Cut(entry.Name, "/")
	if addr, err := netip.ParseAddr(host); err == nil {
		return []string{whoseAddress(addr.WithZone(""), links)}
	}
	alone := config.NameFilter{Exact: s.Interfaces.Exact, Entries: []config.NameEntry{entry}}
	var reasons []string
	for _, link := range links {
		switch {
		case !alone.Match(link.Name):
		case !link.Running:
			reasons = append(reasons, link.Name+" is down")
		default:
			reasons = append(reasons, link.Name+" has no "+addressKind(s.Family))
		}
	}
	if len(reasons) == 0 {
		return []string{"there is no interface " + config.Quote(entry.Name)}
	}
	return reasons
}

func whoseAddress(addr netip.Addr, links []Link) string {
	const advice = "give a name, not an address"
	for _, link := range links {
		if slices.Contains(link.allowedAddrs(config.FamilyAny), addr) {
			return fmt.Sprintf("%s; %s is on %s", advice, addr, link.Name)
		}
	}
	return advice
}

func addressKind(family config.Family) string {
	if family == config.FamilyAny {
		return "IP address"
	}
	return fmt.Sprintf("address of the family %s", config.Show(config.EnvFamily, string(family)))
}

func brief(items []string, separator string) string {
	switch {
	case len(items) == 0:
		return "none"
	case len(items) > maxListed:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], separator), len(items)-maxListed)
	}
	return strings.Join(items, separator)
}
