package netif

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
)

// maxListed keeps a message within one log line on a host with many containers.
const maxListed = 8

// noMatchError says why nothing was chosen and what could be.
func noMatchError(links []Link, candidates []Interface, s config.Settings) error {
	if s.Interfaces.IsEmpty() {
		return advice.Notice{Kind: advice.Interface, Text: "no running interface has an " + addressKind(s.Family), Cure: Cure(links, s)}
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
	return advice.Notice{
		Kind: advice.Interface, Cure: Cure(links, s),
		Text: fmt.Sprintf("%s matches no usable interface: %s. Candidates: %s",
			config.Show(config.EnvInterfaces, s.Interfaces.String()), brief(reasons, "; "), brief(listed, ", ")),
	}
}

// askedForInVain warns of each link that the list names, and that cannot be used. A
// prefix also covers ports that nobody has set up, so there only those with an address count.
func askedForInVain(links []Link, chosen []Interface, s config.Settings) (warnings []advice.Notice) {
	if !namesInterfaces(s) {
		return nil
	}
	exactly := config.NameFilter{Exact: true, Entries: s.Interfaces.Entries}
	var reasons []string
	for _, link := range links {
		isAskedFor := exactly.Match(link.Name) || s.Interfaces.Match(link.Name) && !link.Running && link.isConfigured()
		if isAskedFor && !link.Tentative && !slices.Contains(namesOf(chosen), link.Name) {
			reasons = append(reasons, link.whyUnusable(s.Family))
		}
	}
	if reasons == nil {
		return nil
	}
	return []advice.Notice{{
		Kind: advice.Interface,
		Text: fmt.Sprintf("%s: %s, so the job starts without it", config.Show(config.EnvInterfaces, s.Interfaces.String()), brief(reasons, "; ")),
		Cure: advice.Set(config.EnvInterfaces, Naming(links, namesOf(chosen)).String()).Between("bring it up with an address, or ", ""),
	}}
}

func (l Link) whyUnusable(family config.Family) string {
	if !l.Running {
		return l.Name + " is down"
	}
	return l.Name + " has no " + addressKind(family)
}

func whyUnmatched(entry config.NameEntry, links []Link, s config.Settings) []string {
	if addr, owner := whoseAddress(entry.Name, links); owner != "" {
		return []string{fmt.Sprintf("%s; %s is on %s", giveAName, addr, owner)}
	} else if addr.IsValid() {
		return []string{giveAName}
	}
	alone := config.NameFilter{Exact: s.Interfaces.Exact, Entries: []config.NameEntry{entry}}
	var reasons []string
	for _, link := range links {
		if alone.Match(link.Name) {
			reasons = append(reasons, link.whyUnusable(s.Family))
		}
	}
	if len(reasons) == 0 {
		return []string{"there is no interface " + config.Quote(entry.Name)}
	}
	return reasons
}

const giveAName = "give a name, not an address"

// whoseAddress reads a word as an address or a subnet, and finds the link that has it.
func whoseAddress(word string, links []Link) (addr netip.Addr, owner string) {
	host, _, _ := strings.Cut(word, "/")
	addr, _ = netip.ParseAddr(host)
	addr = addr.WithZone("")
	holder := first(links, func(l Link) bool { return l.prefixOf(addr).IsValid() })
	return addr, cmp.Or(holder.Name, first(links, func(l Link) bool { return l.IsOnSubnet(addr) }).Name)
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
