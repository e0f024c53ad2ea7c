package netif

import (
	"errors"
	"fmt"
	"strings"

	"weft/internal/config"
)

// Bootstrap returns the interface that NCCL itself starts a job on. NCCL takes
// each value letter by letter, and no plugin can repair that.
func Bootstrap(links []Link, env config.Lookup, resolve Resolver) (Interface, error) {
	var family config.Family
	if raw, _ := env(config.EnvFamily); raw == string(config.FamilyIPv4) || raw == string(config.FamilyIPv6) {
		family = config.Family(raw)
	}
	if commID, isSet := env(config.EnvCommID); isSet {
		return bootstrapNear(commID, links, resolve)
	}
	candidates := keep(usable(links, family), func(i Interface) bool { return !i.Addr.Is6() || !i.Addr.IsLoopback() })
	raw, _ := env(config.EnvInterfaces)
	if len(raw) <= 1 {
		if chosen, _ := automatic(links, candidates, config.Settings{}, resolve); len(chosen) > 0 {
			return chosen[0], nil
		}
		return Interface{}, errors.New("no running interface has an " + addressKind(family))
	}
	filter := literalFilter(raw)
	for _, candidate := range candidates {
		// To NCCL an empty list matches every name, also when it excludes.
		if filter.Match(candidate.Name) && (!filter.Exclude || !filter.IsEmpty()) {
			return candidate, nil
		}
	}
	return Interface{}, fmt.Errorf("as NCCL reads it, %s matches no usable interface", config.Show(config.EnvInterfaces, raw))
}

func bootstrapNear(commID string, links []Link, resolve Resolver) (Interface, error) {
	near, err := onSubnetOf(commID, links, config.FamilyAny, resolve)
	switch {
	case err != nil:
		return Interface{}, fmt.Errorf("%s: %w", config.Show(config.EnvCommID, commID), err)
	case len(near) == 0:
		return Interface{}, fmt.Errorf("no interface is on the subnet of %s", config.Show(config.EnvCommID, commID))
	}
	return near[0], nil
}

func literalFilter(raw string) (filter config.NameFilter) {
	raw, filter.Exclude = strings.CutPrefix(raw, "^")
	raw, filter.Exact = strings.CutPrefix(raw, "=")
	for entry := range strings.SplitSeq(raw, ",") {
		if name, _, _ := strings.Cut(entry, ":"); name != "" && len(filter.Entries) < maxInterfaces {
			filter.Entries = append(filter.Entries, config.NameEntry{Name: name})
		}
	}
	return filter
}
