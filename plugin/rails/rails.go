// Package rails decides which NICs work together as one device.
package rails

import (
	"fmt"
	"slices"
	"strings"

	"weft/endpoint/transport"
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/host/sysroot"
)

// Group lists the rails of one device, by their positions among all NICs.
type Group []int

// Pick returns the group's entries of a list that has one for each NIC.
func Pick[T any](g Group, nics []T) []T {
	picked := make([]T, len(g))
	for place, i := range g {
		picked[place] = nics[i]
	}
	return picked
}

// Names joins the names of the group's rails.
func (g Group) Names(nics []transport.RailInfo, separator string) string {
	return namesOf(Pick(g, nics), separator)
}

func (g Group) keep(wanted func(nic int) bool) Group {
	return slices.DeleteFunc(slices.Clone(g), func(nic int) bool { return !wanted(nic) })
}

// Arrange puts each NIC in one group. One that starts down is in none, unless the user
// names it beside one that is up: NCCL would plan on a link that may never come.
func Arrange(root sysroot.Root, nics []transport.RailInfo, wanted config.Rails) ([]Group, error) {
	if !wanted.Listed {
		return byPosition(root, nics), nil
	}
	var groups []Group
	for _, names := range wanted.Groups {
		group, err := named(nics, names, slices.Concat(groups...))
		if err != nil {
			return nil, fault.Usage.Errorf("%s: %w", config.EnvRails, advice.Notice{Text: err.Error(), Cure: nearestGroups(nics, wanted.Groups)})
		}
		groups = append(groups, group)
	}
	taken := slices.Concat(groups...)
	for i := range nics {
		if !slices.Contains(taken, i) {
			groups = append(groups, Group{i})
		}
	}
	return slices.DeleteFunc(groups, func(g Group) bool {
		return !slices.ContainsFunc(g, func(i int) bool { return !nics[i].StartsDown })
	}), nil
}

func named(nics []transport.RailInfo, names []string, taken Group) (group Group, err error) {
	for _, name := range names {
		i := indexOf(nics, name)
		switch {
		case i < 0:
			return nil, fmt.Errorf("%s is not among the NICs in use, which are %s. It only groups them: "+
				"choose them with %s or %s, and the back end with %s",
				config.Quote(name), namesOf(nics, ", "), config.EnvInterfaces, config.EnvIBHCA, config.EnvBackend)
		case slices.Contains(taken, i) || slices.Contains(group, i):
			return nil, fmt.Errorf("%s is named twice", nics[i].Name)
		}
		group = append(group, i)
		if first := nics[group[0]]; first.Transport != nics[i].Transport {
			return nil, fmt.Errorf("%s (%s) and %s (%s) cannot be one device", first.Name, first.Transport, nics[i].Name, nics[i].Transport)
		}
	}
	return group, nil
}

func indexOf(nics []transport.RailInfo, name string) int {
	return slices.IndexFunc(nics, func(nic transport.RailInfo) bool {
		return name == nic.Name || name == fmt.Sprintf("%s:%d", nic.Name, nic.Port)
	})
}

// nearestGroups puts the nearest unnamed NIC in the place of each unknown name, if that makes valid groups.
func nearestGroups(nics []transport.RailInfo, groups [][]string) advice.Cure {
	var unnamed, texts []string
	for i, nic := range nics {
		if !slices.ContainsFunc(slices.Concat(groups...), func(name string) bool { return indexOf(nics, name) == i }) {
			unnamed = append(unnamed, nic.Name)
		}
	}
	var taken Group
	for _, typed := range groups {
		names := slices.Clone(typed)
		for i, name := range names {
			if indexOf(nics, name) < 0 && len(unnamed) > 0 {
				names[i] = config.Nearest(name, unnamed)
				unnamed = slices.DeleteFunc(unnamed, func(other string) bool { return other == names[i] })
			}
		}
		group, err := named(nics, names, taken)
		if err != nil {
			return advice.Unset(config.EnvRails)
		}
		taken, texts = append(taken, group...), append(texts, strings.Join(names, "+"))
	}
	return advice.Set(config.EnvRails, strings.Join(texts, ","))
}

func namesOf(nics []transport.RailInfo, separator string) string {
	names := make([]string, len(nics))
	for i, nic := range nics {
		names[i] = nic.Name
	}
	return strings.Join(names, separator)
}
