package netif

// Several NICs on one subnet. The kernel sends all of the subnet's packets by one of them, even
// after that has lost its link. A socket that is bound to a NIC sends by that NIC, but it also
// hears only what arrives there. By default that cannot be counted on, since each NIC claims all
// of the host's IPv4 addresses by ARP. IPv6 has no such flux, and its link-local addresses belong
// to their NIC. dial.go makes use of these facts.

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// Sharing says how a NIC fares with the others on its subnet. Peers exchange its values.
type Sharing uint8

const (
	// Apart is a NIC whose traffic the kernel keeps to it, as when it has a subnet of its own.
	Apart Sharing = iota
	// Bindable is one that needs bound sockets, and where those are safe.
	Bindable
	// Mixed is one where a bound socket might hear nothing.
	Mixed
	// Stranded is Mixed, but the kernel's choice of NIC has no link, so an unbound socket cannot work.
	Stranded
)

func (s Sharing) prefersBinding() bool { return s == Bindable || s == Stranded }

func (s Sharing) hasFlux() bool { return s >= Mixed }

// Sharing returns the interface's present state.
func (i Interface) Sharing() Sharing { return currentView().sharing(i) }

// LinkLocal returns the interface's IPv6 link-local address, if it has one and may use it.
func (i Interface) LinkLocal() netip.Addr { return currentView().linkLocal(i) }

// CanBind reports whether a socket to peer loses nothing by being bound to the interface.
func (i Interface) CanBind(peer netip.Addr) bool {
	v := currentView()
	return v.isNeighbour(i, peer) && !v.othersClaim(i)
}

// AwaitLinkLocal waits for the link-local addresses that the interfaces need. They are
// usable two seconds at most after a link has come up, as in a pod that has just started.
func AwaitLinkLocal(interfaces []Interface) {
	const longest, step = 2500 * time.Millisecond, 50 * time.Millisecond
	for end := time.Now().Add(longest); time.Now().Before(end); time.Sleep(step) {
		if v, err := freshView(); err != nil || !slices.ContainsFunc(interfaces, v.awaitsLinkLocal) {
			return
		}
	}
}

func (v *view) awaitsLinkLocal(nic Interface) bool {
	link := Named(v.links, nic.Name)
	return link.Running && link.Tentative && nic.Family != config.FamilyIPv4 && !v.linkLocal(nic).IsValid() && v.sharing(nic) == Mixed
}

func (v *view) linkLocal(nic Interface) netip.Addr {
	return first(Named(v.links, nic.Name).allowedAddrs(nic.Family), IsScoped)
}

// MixedWith names a NIC on the same subnet, if neither ARP's settings nor a link-local
// address can keep nic's traffic apart from that one's.
func MixedWith(root sysroot.Root, links []Link, nic Interface) string {
	if v := (&view{root: root, links: links}); v.othersClaim(nic) && !v.linkLocal(nic).IsValid() && !Named(links, nic.Name).Tentative {
		return v.sharer(nic).Name
	}
	return ""
}

// CarriedBy names the NIC by which the interface's traffic leaves, if nothing can keep it to its own.
// Only sockets that weft makes itself can be bound, or use link-local addresses.
func (i Interface) CarriedBy(ownSockets bool) string {
	v := currentView()
	link := Named(v.links, i.Name)
	if sharing := v.sharing(i); i.Spare || sharing == Apart || ownSockets && (sharing != Mixed || v.linkLocal(i).IsValid()) {
		return ""
	}
	if way := v.wayToSubnet(link.prefixOf(i.Addr)); way.link != link.Index {
		return numbered(v.links, way.link).Name
	}
	return ""
}

// sharer returns another link on the interface's subnet, or the zero Link.
func (v *view) sharer(nic Interface) Link {
	subnet := Named(v.links, nic.Name).prefixOf(nic.Addr)
	return first(v.links, func(other Link) bool {
		// A lone address, such as that of a service, brings no route.
		return other.Name != nic.Name && slices.ContainsFunc(other.Addrs, func(p netip.Prefix) bool { return !p.IsSingleIP() && p.Overlaps(subnet) })
	})
}

func (v *view) sharing(nic Interface) Sharing {
	if nic.Loopback || nic.isScoped() || v.sharer(nic).Name == "" {
		return Apart
	}
	link := Named(v.links, nic.Name)
	subnet := link.prefixOf(nic.Addr)
	switch way := v.wayToSubnet(subnet); {
	case v.othersClaim(nic) || v.dropsArrivals(link, subnet):
		if way.link != link.Index && way.isDirect() && !numbered(v.links, way.link).Running {
			return Stranded
		}
		return Mixed
	case way.link != link.Index && way.isDirect():
		return Bindable
	}
	return Apart
}

// wayToSubnet returns the kernel's route from an address to the others of its subnet.
func (v *view) wayToSubnet(own netip.Prefix) route {
	for to := own.Masked().Addr().Next(); own.Contains(to); to = to.Next() {
		if !v.holds(to) {
			return v.route(own.Addr(), to)
		}
	}
	return route{}
}

// DropsArrivals reports whether a strict rp_filter refuses what the subnet of addr sends to the NIC.
// Peers then reach addr by another NIC, unless an ARP request from this one tells them otherwise.
func DropsArrivals(name string, addr netip.Addr) bool {
	v := currentView()
	link := Named(v.links, name)
	return v.dropsArrivals(link, link.prefixOf(addr))
}

// dropsArrivals reports whether a strict rp_filter refuses what the subnet sends to this link.
func (v *view) dropsArrivals(link Link, own netip.Prefix) bool {
	return own.Addr().Is4() && v.setting(link, "rp_filter") == 1 && v.wayToSubnet(own).link != link.Index
}

// othersClaim reports whether peers may take another NIC for the owner of nic's address.
// Whatever its own subnet, that NIC may be on the same switch.
func (v *view) othersClaim(nic Interface) bool {
	return nic.Addr.Is4() && slices.ContainsFunc(v.links, func(other Link) bool {
		return other.Name != nic.Name && !other.Loopback && v.claimsOtherAddresses(other)
	})
}

// claimsOtherAddresses is true by default, both of a NIC's answers to ARP and of its own requests.
func (v *view) claimsOtherAddresses(link Link) bool {
	ignore := v.setting(link, "arp_ignore") // its other modes do not look at the NIC
	return ignore != 1 && ignore != 2 || v.setting(link, "arp_announce") != 2
}

// isNeighbour reports whether peer is another host, directly on the NIC's subnet.
func (v *view) isNeighbour(nic Interface, peer netip.Addr) bool {
	subnet := Named(v.links, nic.Name).prefixOf(nic.Addr)
	if !subnet.Contains(peer) || IsScoped(peer) || v.holds(peer) { // the kernel binds a link-local socket by itself
		return false
	}
	way := v.route(nic.Addr, peer)
	return way.isDirect() && slices.ContainsFunc(numbered(v.links, way.link).Addrs, subnet.Overlaps)
}

// reclaim corrects the peers that have nic's address down for a NIC that is lost, which ARP
// would take up to a minute to do. Any request from nic does that. To cause one with no
// privilege, it sends a datagram by nic to the lost NIC's address, for which nobody answers.
func (v *view) reclaim(nic, lost Interface) {
	link := Named(v.links, nic.Name)
	if nic.Name == lost.Name || nic.Loopback || !link.Running || !nic.Addr.Is4() || !lost.Addr.Is4() || !v.holds(lost.Addr) ||
		!v.othersClaim(nic) || v.dropsArrivals(link, link.prefixOf(nic.Addr)) {
		return
	}
	RequestARP(nic.Name, nic.Addr, lost.Addr)
}

// RequestARP has the kernel ask for an IPv4 address by the named NIC and from its address, if it can.
func RequestARP(nic string, from, target netip.Addr) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if unix.BindToDevice(fd, nic) == nil && unix.Bind(fd, &unix.SockaddrInet4{Addr: from.As4()}) == nil {
		const discardPort = 9
		_ = unix.Sendto(fd, nil, unix.MSG_DONTROUTE, &unix.SockaddrInet4{Addr: target.As4(), Port: discardPort}) // it only saves time
	}
}
