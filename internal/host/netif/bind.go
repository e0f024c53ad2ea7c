package netif

// A socket that is bound to a NIC sends by that NIC, and hears only what arrives
// there. So binding is safe only where the peer is on the NIC's own subnet and its
// packets cannot come by another NIC. Elsewhere the kernel's routes decide, and
// the socket's source address lets a routing rule choose the NIC.

import (
	"net/netip"
	"slices"
	"strconv"

	"weft/internal/host/sysroot"
)

// Binder says for which peers a socket may be bound to one interface. The zero value allows none.
type Binder struct {
	own    netip.Addr
	subnet netip.Prefix
	// members lists the interfaces on that subnet, by index.
	members []int
}

// NewBinder takes all of the host's links.
func NewBinder(links []Link, nic Interface) Binder { return newBinder(sysroot.Live, links, nic) }

func newBinder(root sysroot.Root, links []Link, nic Interface) Binder {
	b := Binder{own: nic.Addr.WithZone("")}
	for _, link := range links {
		if i := slices.IndexFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr() == b.own }); i >= 0 && link.Index == nic.Index {
			b.subnet = link.Addrs[i].Masked()
		}
	}
	for _, link := range links {
		// Whatever its own subnet, another NIC may be on the same switch.
		if link.Index != nic.Index && !link.Loopback && b.own.Is4() && claimsOtherAddresses(root, link.Name) {
			return Binder{}
		}
		if slices.ContainsFunc(link.Addrs, b.subnet.Overlaps) {
			b.members = append(b.members, link.Index)
		}
	}
	return b
}

// claimsOtherAddresses reports whether a NIC may tell peers by ARP that it has another NIC's
// address. By default Linux does that both in its answers and in its own requests.
func claimsOtherAddresses(root sysroot.Root, name string) bool {
	setting := func(key string) (greatest int) {
		for _, scope := range []string{"all", name} {
			value, _ := strconv.Atoi(root.Text("/proc/sys/net/ipv4/conf/" + scope + "/" + key))
			greatest = max(greatest, value)
		}
		return greatest
	}
	ignore := setting("arp_ignore") // its other modes do not look at the NIC
	return ignore != 1 && ignore != 2 || setting("arp_announce") != 2
}

// CanBind reports whether a socket to peer may be bound to the interface.
func (b Binder) CanBind(peer netip.Addr) bool {
	// The kernel binds a link-local socket by itself.
	if !b.subnet.Contains(peer) || peer.IsLoopback() || peer.IsLinkLocalUnicast() {
		return false
	}
	way := currentView().route(b.own, peer)
	return way.isDirect() && slices.Contains(b.members, way.link)
}
