package netif

import (
	"cmp"
	"net/netip"
	"slices"

	"go.uber.org/atomic"

	"weft/internal/config"
	"weft/internal/order"
)

// Tracker follows one interface's link and address. It goes by the name, as a NIC gets
// a new index when its driver is loaded again.
type Tracker struct {
	chosen  Interface
	current atomic.Pointer[Interface]

	// These are guarded by watched.
	changed func(up bool)
	up      bool
}

// Track returns a tracker that stays with nic as it is, until Notify.
func Track(nic Interface) *Tracker {
	t := &Tracker{chosen: nic}
	t.current.Store(&nic)
	return t
}

// Now returns the interface with its present index and address, or the last that it had.
func (t *Tracker) Now() Interface { return *t.current.Load() }

// Notify reports whether the interface is ready: at once, and under Watch at each change for
// the life of the process. A new address is a loss and then a return.
func (t *Tracker) Notify(changed func(up bool)) {
	watched.Lock()
	defer watched.Unlock()
	t.changed, t.up = changed, t.chosen.Addr.IsValid() && (!t.chosen.Spare || Named(currentView().links, t.chosen.Name).Running)
	watched.trackers = append(watched.trackers, t)
	changed(t.up)
}

// look returns the interface as it is in a view, and whether it is ready.
func (t *Tracker) look(v *view) (nic Interface, up bool) {
	nic = t.Now()
	link := Named(v.links, nic.Name)
	addr := t.chosen.Addr
	if !link.prefixOf(addr).IsValid() {
		addr = link.bestAddr(nic.Family, cmp.Or(addr, nic.Addr), nic.Addr)
	}
	if !link.Running || !addr.IsValid() {
		return nic, false
	}
	nic.Index, nic.Addr = link.Index, link.with(addr).Addr
	return nic, t.up || !v.awaitsLinkLocal(nic)
}

func (t *Tracker) setLocked(nic Interface, up bool) {
	if nic != t.Now() {
		t.reportLocked(false)
		t.current.Store(&nic)
	}
	t.reportLocked(up)
}

func (t *Tracker) reportLocked(up bool) {
	if up != t.up {
		t.up = up
		t.changed(up)
	}
}

// bestAddr prefers a configured address, then the family of like, and then one that is in use.
// Every link has an IPv6 link-local address, so that counts only if like is one too.
func (l Link) bestAddr(family config.Family, like, inUse netip.Addr) netip.Addr {
	addrs := slices.DeleteFunc(l.allowedAddrs(family), func(a netip.Addr) bool { return IsScoped(a) && !IsScoped(like) })
	if len(addrs) == 0 {
		return netip.Addr{}
	}
	return slices.MinFunc(addrs, func(a, b netip.Addr) int {
		return cmp.Or(
			order.FalseFirst(a.IsLinkLocalUnicast(), b.IsLinkLocalUnicast()),
			order.FalseFirst(a.Is6() != like.Is6(), b.Is6() != like.Is6()),
			order.FalseFirst(a != inUse, b != inUse),
		)
	})
}

// IsScoped reports whether an address means something only on one link, so that it needs a zone.
func IsScoped(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }
