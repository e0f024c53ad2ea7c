package control

// By default, Linux answers ARP for any of its addresses on every NIC. With several NICs on one
// switch, peers then send to all of a host's addresses by whichever NIC answered first, and go
// on doing so after it has failed. But an ARP request corrects the entry for its sender, in every
// host that has one older than a second. Any user can cause such a request.

import (
	"net/netip"
	"time"

	"weft/internal/host/netif"
)

// maxStrays bounds the connections to one address that are dropped for arriving by the wrong NIC.
// Some networks allow no other way.
const maxStrays = 6

// announceLocked tells the neighbours which NIC has which address.
func (n *Node) announceLocked() {
	places := n.layout.placesWhere(func(p place) bool {
		return p.nic != "" && !p.filtered && p.address.Addr().Is4() && !p.address.Addr().IsLoopback()
	})
	if len(n.layout.places) < 2 || time.Since(n.announcedAt) < timerPeriod/2 {
		return
	}
	n.announcedAt = time.Now()
	n.announced++
	// The kernel does not ask again for an address that it is still asking for.
	nobody := netip.AddrFrom4([4]byte{240, 0, 0, 1 + n.announced%32}) // reserved, so no host has it
	n.config.Guard.Go(func() {
		for _, p := range places {
			netif.RequestARP(p.nic, p.address.Addr(), nobody)
		}
	})
}

// noteArrivalLocked looks at which NIC a connection came in by.
func (s *session) noteArrivalLocked(l *link) {
	for _, p := range s.node.layout.places {
		if !s.sameHost && !p.filtered && p.address.Addr() == l.local && l.local.Is4() && p.subnet.Contains(l.remote) {
			if by := arrivalIndex(l.conn); by == p.index || by == 0 {
				delete(s.strays, l.local)
			} else if s.strays[l.local] < maxStrays {
				s.strays[l.local]++
				l.astray = true
				s.node.announceLocked()
			}
		}
	}
}

// dropStrayLocked has the peer dial again, now that it may know the right NIC.
func (s *session) dropStrayLocked() {
	for _, l := range s.links {
		if l.astray && l.age > timerPeriod && len(s.liveLinksLocked()) > 1 {
			l.dropLocked()
			return
		}
	}
}
