package netif

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/order"
)

// maxInterfaces is NCCL's own limit, kept so that a filter means the same to both.
const maxInterfaces = 16

// Select is Choose for a given list of links. It leaves speed and PCI path unset.
func Select(links []Link, s config.Settings, resolve Resolver) (chosen []Interface, warnings []advice.Notice, err error) {
	all := usable(links, s.Family)
	candidates := all
	if !namesInterfaces(s) {
		candidates = withoutHostLocal(links, all, s)
	}
	if s.Interfaces.IsEmpty() {
		chosen, warnings = automatic(links, candidates, s, resolve)
	} else {
		chosen, warnings = filtered(candidates, s.Interfaces)
	}
	if len(chosen) == 0 {
		return nil, warnings, noMatchError(links, all, s)
	}
	warnings = append(warnings, askedForInVain(links, chosen, s)...)
	slices.SortStableFunc(chosen, func(a, b Interface) int { return order.FalseFirst(a.isSelfAssigned(), b.isSelfAssigned()) })
	chosen = append(chosen, spares(links, chosen, s)...)
	for i := range chosen {
		chosen[i].Family = s.Family
	}
	return chosen[:min(len(chosen), maxInterfaces)], warnings, nil
}

// namesInterfaces is false of a list that only excludes.
func namesInterfaces(s config.Settings) bool { return !s.Interfaces.IsEmpty() && !s.Interfaces.Exclude }

// usable gives each running link its best address. As in NCCL, links with IPv4
// come first, and kernel order decides the rest.
func usable(links []Link, family config.Family) []Interface {
	var candidates []Interface
	for _, link := range links {
		if addrs := link.allowedAddrs(family); link.Running && len(addrs) > 0 {
			best := slices.MinFunc(addrs, func(a, b netip.Addr) int {
				return cmp.Or(order.FalseFirst(a.IsLinkLocalUnicast(), b.IsLinkLocalUnicast()), order.FalseFirst(a.Is6(), b.Is6()))
			})
			candidates = append(candidates, link.with(best))
		}
	}
	slices.SortStableFunc(candidates, func(a, b Interface) int {
		return cmp.Or(order.FalseFirst(a.Addr.Is6(), b.Addr.Is6()), order.FalseFirst(a.isScoped(), b.isScoped()))
	})
	return candidates
}

func (l Link) allowedAddrs(family config.Family) []netip.Addr {
	var addrs []netip.Addr
	for _, prefix := range l.Addrs {
		if family.Allows(prefix.Addr()) {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

func (l Link) with(addr netip.Addr) Interface {
	if addr.IsLinkLocalUnicast() {
		addr = addr.WithZone(l.Name)
	}
	return Interface{Name: l.Name, Index: l.Index, Addr: addr, Loopback: l.Loopback}
}

func (i Interface) isScoped() bool { return i.Addr.Zone() != "" }

func (i Interface) isSelfAssigned() bool { return i.Addr.IsLinkLocalUnicast() }

func keep(candidates []Interface, wanted func(Interface) bool) []Interface {
	return slices.DeleteFunc(slices.Clone(candidates), func(i Interface) bool { return !wanted(i) })
}

func filtered(candidates []Interface, filter config.NameFilter) (chosen []Interface, warnings []advice.Notice) {
	shown := config.Show(config.EnvInterfaces, filter.String())
	chosen = keep(candidates, func(i Interface) bool { return filter.Match(i.Name) })
	if len(chosen) == 0 && !filter.Exclude {
		lower := filter
		lower.Entries = slices.Clone(filter.Entries)
		for i := range lower.Entries {
			lower.Entries[i].Name = strings.ToLower(lower.Entries[i].Name)
		}
		if chosen = keep(candidates, func(i Interface) bool { return lower.Match(strings.ToLower(i.Name)) }); len(chosen) > 0 {
			warnings = append(warnings, advice.Notice{
				Kind: advice.Interface, Text: shown + ": NCCL itself tells upper from lower case. weft reads it as meant",
				Cure: advice.Write(config.EnvInterfaces, names(chosen)),
			})
		}
	}
	others := keep(chosen, func(i Interface) bool { return !i.Loopback })
	if len(others) > 0 && len(others) < len(chosen) {
		warnings = append(warnings, advice.Notice{
			Kind: advice.Interface, Text: shown + " lets in loopback, which other hosts cannot reach",
			Cure: advice.Write(config.EnvInterfaces, withoutLoopback(filter, others)).Between("for a job on several hosts ", ""),
		})
	}
	return chosen, warnings
}

func withoutLoopback(filter config.NameFilter, others []Interface) string {
	if filter.Exclude {
		return filter.String() + ",lo"
	}
	return "=" + names(others)
}

func names(interfaces []Interface) string { return strings.Join(namesOf(interfaces), ",") }

func namesOf(interfaces []Interface) []string {
	list := make([]string, len(interfaces))
	for i, iface := range interfaces {
		list[i] = iface.Name
	}
	return list
}

// automatic takes the first of NCCL's groups that is not empty.
func automatic(links []Link, candidates []Interface, s config.Settings, resolve Resolver) (chosen []Interface, warnings []advice.Notice) {
	if chosen = keep(candidates, startsWith("ib")); len(chosen) > 0 {
		return preferRoutable(chosen), nil
	}
	if len(s.CommID) > 1 {
		var err error
		if chosen, err = onSubnetOf(s.CommID, links, s.Family, resolve); len(chosen) > 0 {
			return chosen, nil
		} else if err != nil {
			warnings = append(warnings, advice.Notice{
				Kind: advice.Interface, Text: fmt.Sprintf("%s is of no help in choosing an interface: %v", config.Show(config.EnvCommID, s.CommID), err),
				Cure: advice.Unset(config.EnvCommID).Between("correct it, or ", ""),
			})
		}
	}
	lastResort := startsWith("docker", "lo", "virbr")
	ordinary := func(i Interface) bool { return !lastResort(i) }
	for _, group := range []func(Interface) bool{ordinary, startsWith("docker"), startsWith("lo"), startsWith("virbr")} {
		if chosen = keep(candidates, group); len(chosen) > 0 {
			break
		}
	}
	return preferRoutable(chosen), warnings
}

func startsWith(prefixes ...string) func(Interface) bool {
	return func(i Interface) bool { return hasPrefix(i.Name, prefixes...) }
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// preferRoutable drops links that have only the IPv6 address every link gets,
// such as the host's ends of container veths, unless there is nothing else.
func preferRoutable(group []Interface) []Interface {
	if routable := keep(group, func(i Interface) bool { return !i.isScoped() }); len(routable) > 0 {
		return routable
	}
	return group
}

// onSubnetOf finds the first link that shares a subnet with host:port.
func onSubnetOf(hostPort string, links []Link, family config.Family, resolve Resolver) ([]Interface, error) {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	literal, err := netip.ParseAddr(host)
	targets := []netip.Addr{literal}
	if err != nil {
		if targets, err = resolve(host); err != nil {
			return nil, err
		}
	}
	for _, target := range targets {
		for _, link := range links {
			if !link.Running || target.Zone() != "" && target.Zone() != link.Name {
				continue
			}
			for _, prefix := range link.Addrs {
				if family.Allows(prefix.Addr()) && prefix.Contains(target.Unmap().WithZone("")) {
					return []Interface{link.with(prefix.Addr())}, nil
				}
			}
		}
	}
	return nil, nil
}
