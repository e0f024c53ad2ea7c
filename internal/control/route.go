package control

import (
	"cmp"
	"net/netip"
	"slices"

	"weft/internal/host/netif"
)

// maxRoutes covers every pair of eight NICs on one subnet.
const maxRoutes = 72

// route is one way to dial one of the peer's addresses.
type route struct {
	to netip.AddrPort
	// from and nic are unset where the kernel's routing table chooses.
	from netip.Addr
	nic  string
	// bound ties the socket to the NIC. Otherwise a routing rule for from must lead there.
	bound bool
}

// ends are the two addresses of a connection. Each stands for a NIC.
type ends struct{ local, remote netip.Addr }

// bothEnds is the most that two connections can be apart.
const bothEnds = 2

// apart counts the ends at which two connections use different NICs.
func (e ends) apart(other ends) (count int) {
	if e.local != other.local {
		count++
	}
	if e.remote != other.remote {
		count++
	}
	return count
}

// How likely a route is to work, best first.
const (
	onSubnet = iota
	onSharedSubnet
	byGateway
	bySourceRule
)

// routesTo ranks the ways to a peer. Within a rank, like NICs are paired first, then
// those one place apart, and so on, so that any few routes in a row differ at both ends.
func (l layout) routesTo(addresses []netip.AddrPort, sameHost bool) []route {
	type ranked struct {
		route
		rank, shift int
	}
	var found []ranked
	for nth, to := range addresses {
		addEach := func(rank int, bound bool, from []place) {
			for i, p := range from {
				r := route{to, p.address.Addr(), p.nic, bound}
				if netif.IsScoped(to.Addr()) {
					r.to = netip.AddrPortFrom(to.Addr().WithZone(p.nic), to.Port())
				}
				if !l.holds(r.to.Addr()) {
					found = append(found, ranked{r, rank, (i + len(from) - nth%len(from)) % len(from)})
				}
			}
		}
		address := to.Addr()
		near := l.placesWhere(func(p place) bool { return p.shared && !p.filtered && p.subnet.Contains(address) })
		switch {
		case sameHost && netif.IsScoped(address):
			found = append(found, ranked{route: route{to: netip.AddrPortFrom(address.WithZone(l.holder(address)), to.Port())}})
		case sameHost:
			found = append(found, ranked{route: route{to: to}})
		case netif.IsScoped(address): // the zone binds the socket
			addEach(onSubnet, false, l.scopedPlaces())
		case l.holds(address):
		case len(near) > 0:
			addEach(onSubnet, true, near)
			found = append(found, ranked{route{to: to}, onSharedSubnet, 0})
		case l.isNeighbour(address):
			found = append(found, ranked{route{to: to}, onSubnet, 0})
		default:
			found = append(found, ranked{route{to: to}, byGateway, 0})
			if from := l.placesWhere(func(p place) bool {
				return p.address.Addr().Is4() == address.Is4() && !netif.IsScoped(p.address.Addr())
			}); len(from) > 1 {
				addEach(bySourceRule, false, from)
			}
		}
	}
	// The kernel's own routes must not be cut off by the many pairs.
	keep := func(r ranked) int { return min(r.shift, 1) }
	slices.SortStableFunc(found, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(keep(a), keep(b)), cmp.Compare(a.rank, b.rank), cmp.Compare(a.shift, b.shift))
	})
	routes := make([]route, min(len(found), maxRoutes))
	for i := range routes {
		routes[i] = found[i].route
	}
	return routes
}

func (l layout) placesWhere(wanted func(place) bool) []place {
	return slices.DeleteFunc(slices.Clone(l.places), func(p place) bool { return p.down || !wanted(p) })
}

// scopedPlaces returns the link-local address of each NIC in use, whichever address it listens on.
func (l layout) scopedPlaces() (places []place) {
	for _, used := range l.placesWhere(func(place) bool { return true }) {
		own := placesOn(l, used.nic)
		if at := slices.IndexFunc(own, func(p place) bool { return netif.IsScoped(p.address.Addr()) }); at >= 0 && !slices.Contains(places, own[at]) {
			places = append(places, own[at])
		}
	}
	return places
}
