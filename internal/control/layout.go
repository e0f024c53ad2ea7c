package control

import (
	"cmp"
	"net/netip"
	"slices"

	"weft/internal/host/netif"
	"weft/internal/wire"
)

// place is an address of this host that the control channel uses.
type place struct {
	nic   string // empty if no interface lists the address, as with most of 127.0.0.0/8
	index int
	// address has a zone if it is IPv6 link-local, and no port if nothing listens there.
	address netip.AddrPort
	subnet  netip.Prefix
	// shared says that another NIC is on the subnet, so only a bound socket is sure to use this one.
	shared bool
	// filtered says that a strict rp_filter drops what the subnet sends to this NIC.
	filtered           bool
	down, defaultRoute bool
}

// layout is this host's network at one time. A new one replaces it.
type layout struct {
	links  []netif.Link
	places []place
}

func withoutZone(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().WithZone(""), address.Port())
}

// holder returns the interface that has the address. A zone limits the search.
func (l layout) holder(address netip.Addr) (nic string) {
	for _, link := range l.links {
		has := slices.ContainsFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr() == address.WithZone("") })
		if has && cmp.Or(address.Zone(), link.Name) == link.Name {
			return link.Name
		}
	}
	return ""
}

// holds reports whether to dial the address is to reach this host.
func (l layout) holds(address netip.Addr) bool {
	return address.IsLoopback() || l.holder(address) != ""
}

func (l layout) holdsAll(addresses []netip.AddrPort) bool {
	return !slices.ContainsFunc(addresses, func(a netip.AddrPort) bool { return !l.holds(a.Addr()) })
}

func (l layout) isNeighbour(address netip.Addr) bool {
	return slices.ContainsFunc(l.links, func(link netif.Link) bool { return link.IsOnSubnet(address.WithZone("")) })
}

// isDead reports whether nothing can come to a socket's own address. A host's
// packets to itself need no link, so it is only for those to other hosts.
func (l layout) isDead(address netip.Addr) bool {
	return slices.ContainsFunc(l.places, func(p place) bool { return p.down && p.address.Addr() == address })
}

func (l layout) placeOf(link netif.Link, prefix netip.Prefix) place {
	address := prefix.Addr()
	if netif.IsScoped(address) {
		address = address.WithZone(link.Name)
	}
	return place{
		nic: link.Name, index: link.Index, address: netip.AddrPortFrom(address, 0), subnet: prefix.Masked(), down: !link.Running, defaultRoute: link.DefaultRoute,
		shared: !netif.IsScoped(address) && slices.ContainsFunc(l.links, func(other netif.Link) bool {
			return other.Name != link.Name && !other.Loopback && other.IsOnSubnet(address.WithZone(""))
		}),
	}
}

// addresses lists where the node listens, in the order of the configuration.
func (l layout) addresses() (addresses []netip.AddrPort) {
	for _, p := range l.places {
		if p.address.Port() != 0 && len(addresses) < wire.MaxAddresses {
			addresses = append(addresses, withoutZone(p.address))
		}
	}
	return addresses
}

// forHandle orders the addresses by how many peers they are likely to serve, as a handle
// holds only a few. After the first comes that of the default route. The rest come
// last first: where the first is a cable to one peer, the management NIC is at the end.
func (l layout) forHandle() []netip.AddrPort {
	rank := func(p place) int {
		switch {
		case p.down:
			return 3
		case p == l.places[0]:
			return 0
		case p.defaultRoute:
			return 1
		}
		return 2
	}
	ordered := slices.Clone(l.places)
	slices.Reverse(ordered)
	slices.SortStableFunc(ordered, func(a, b place) int { return cmp.Compare(rank(a), rank(b)) })
	return layout{places: ordered}.addresses()
}
