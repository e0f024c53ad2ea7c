package netif

// Whether other hosts can reach the address that NCCL picks, and what to set if they cannot.

import (
	"fmt"
	"slices"

	"weft/internal/advice"
	"weft/internal/config"
)

// Flaw is why a job may not start on an address.
type Flaw string

// The flaws, of which the zero value is none.
const (
	Down         Flaw = "is down"
	Duplicate    Flaw = "cannot be bound, as another host holds it"
	Tentative    Flaw = "cannot be bound while IPv6 checks it for duplicates"
	HostLocal    Flaw = "leads to no other host"
	Scoped       Flaw = "is link-local, and works only if every host has the same index for that interface"
	SelfAssigned Flaw = "is link-local, so that no router forwards it"
)

// Flaw judges a pick that was made among these links.
func (p Pick) Flaw(links []Link) Flaw {
	// A host that gives itself an address takes the whole of 169.254.0.0/16. A smaller subnet there is set up by a BMC's tools.
	const selfAssignedBits = 16
	switch {
	case !p.link.Running:
		return Down
	case p.listed.Duplicate:
		return Duplicate
	case p.listed.Tentative:
		return Tentative
	case p.Addr.IsLoopback() || IsHostLocal(links, p.Name):
		return HostLocal
	case p.isScoped():
		return Scoped
	case p.isSelfAssigned() && (p.listed.Prefix.Bits() > selfAssignedBits || hasPrefix(p.Name, "enx")):
		return HostLocal
	case p.isSelfAssigned():
		return SelfAssigned
	}
	return ""
}

// Naming returns the plainest filter that selects the wanted links and no other.
func Naming(links []Link, wanted []string) config.NameFilter {
	return config.Naming(wanted, linkNames(links))
}

func linkNames(links []Link) []string {
	all := make([]string, len(links))
	for i, link := range links {
		all[i] = link.Name
	}
	return all
}

// Cure returns the settings nearest to s under which every release of NCCL picks an address without a flaw.
// It has no changes if there are none.
func Cure(links []Link, s config.Settings) advice.Cure {
	for _, family := range []config.Family{s.Family, config.FamilyIPv4, config.FamilyIPv6} {
		filter, found := flawlessFilter(links, s.Interfaces, family)
		if !found {
			continue
		}
		cure := advice.Set(config.EnvInterfaces, filter.String())
		if family != s.Family {
			cure = cure.And(advice.Set(config.EnvFamily, string(family)))
		}
		return cure
	}
	return advice.Do("Bring up an interface that other hosts reach, and give it an address")
}

func flawlessFilter(links []Link, given config.NameFilter, family config.Family) (filter config.NameFilter, found bool) {
	isFlawless := func(filter config.NameFilter) bool {
		env := config.Environment{config.EnvInterfaces: {Value: filter.String()}, config.EnvFamily: {Value: string(family)}}
		return !slices.ContainsFunc([]Rules{CurrentRules, OldRules}, func(r Rules) bool {
			pick, err := r.Bootstrap(links, env.Lookup, nil)
			return err != nil || pick.Flaw(links) != ""
		})
	}
	if !given.IsEmpty() && isFlawless(given) {
		return given, true
	}
	fit := keep(usable(links, family), func(i Interface) bool { return !i.isSelfAssigned() && isFlawless(Naming(links, []string{i.Name})) })
	matching := keep(fit, func(i Interface) bool { return given.Match(i.Name) })
	switch {
	case len(fit) == 0:
		return filter, false
	case given.IsEmpty():
		matching, _ = automatic(links, fit, config.Settings{}, nil)
	case len(matching) == 0:
		return given.Nearest(namesOf(fit), linkNames(links), func(word string) string {
			_, owner := whoseAddress(word, links)
			return owner
		}), true
	}
	return Naming(links, namesOf(matching)), true
}

// CheckBootstrap is for the plugin. It warns only of a link-local address that nobody asked for
// and that has a better one beside it, as a job's ranks may well be on any other.
func CheckBootstrap(s config.Settings, env config.Lookup) []advice.Notice {
	if _, hasCommID := env(config.EnvCommID); hasCommID || namesInterfaces(s) {
		return nil
	}
	links, _ := Links() // without them, there is no pick
	pick, err := CurrentRules.Bootstrap(links, env, nil)
	if err != nil || !pick.isSelfAssigned() || pick.Flaw(links) == SelfAssigned {
		return nil
	}
	cure := Cure(links, s)
	if cure.Changes == nil {
		return nil
	}
	return []advice.Notice{{Kind: advice.Bootstrap, Text: fmt.Sprintf("NCCL itself starts the job on %v, which %s", pick, pick.Flaw(links)), Cure: cure}}
}
