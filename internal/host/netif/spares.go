package netif

import (
	"net/netip"
	"slices"

	"weft/internal/config"
	"weft/internal/order"
)

// spares returns the interfaces that are worth keeping beside the chosen ones.
func spares(links []Link, chosen []Interface, s config.Settings) (found []Interface) {
	isNew := func(name string) bool {
		return !slices.ContainsFunc(slices.Concat(chosen, found), func(i Interface) bool { return i.Name == name })
	}
	// A job that NCCL can start on an interface for guests has its ranks there.
	if own := firstOfNCCL(links, s); own.Addr.IsValid() && !own.isSelfAssigned() && isNew(own.Name) && reachOf(links, Named(links, own.Name)) == guests {
		own.Spare = s.Failover // without standbys, only a device can lead there
		found = append(found, own)
	}
	if !s.Failover {
		return found
	}
	var late []Interface
	for _, link := range links {
		best := first(usable([]Link{link}, s.Family), func(Interface) bool { return true })
		if isReady := best.Addr.IsValid() && !best.isScoped(); !isReady && isNew(link.Name) && wouldChoose(links, link, chosen[0], s) {
			nic := link.with(link.bestAddr(s.Family, chosen[0].Addr, netip.Addr{}))
			nic.Spare = true
			late = append(late, nic)
		}
	}
	// Many servers have ports that are never used.
	slices.SortStableFunc(late, func(a, b Interface) int { return order.FalseFirst(!a.Addr.IsValid(), !b.Addr.IsValid()) })
	return append(found, late...)
}

// firstOfNCCL returns what NCCL's rules put first, when nothing is dropped as host-local.
func firstOfNCCL(links []Link, s config.Settings) Interface {
	candidates := usable(links, s.Family)
	if s.Interfaces.IsEmpty() {
		if len(s.CommID) > 1 {
			return Interface{} // it names the interface, and to resolve it again would take time
		}
		candidates, _ = automatic(links, candidates, s, nil)
	}
	return first(candidates, func(i Interface) bool { return allows(s, i.Name) })
}

// wouldChoose reports whether a link that is not ready would stand beside the first choice if it were.
func wouldChoose(links []Link, link Link, first Interface, s config.Settings) bool {
	switch {
	case link.Loopback || link.Master != 0 || !allows(s, link.Name):
		return false
	case namesInterfaces(s):
		return true
	case IsHostLocal(links, link.Name) || !link.isConfigured() && !slices.Contains(nicKinds, link.Kind):
		return false
	case !s.Interfaces.IsEmpty():
		return true
	}
	return len(s.CommID) <= 1 && !first.Loopback && hasPrefix(link.Name, "ib") == hasPrefix(first.Name, "ib")
}

// nicKinds leaves out the idle devices that a tunnel's module makes in each namespace.
var nicKinds = []string{"", "ipoib", "bond", "team", "vlan", "bridge", "macvlan", "ipvlan", "veth"}
