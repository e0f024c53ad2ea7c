package netif

// What the choice of a route needs to know of this host. The engine asks for each
// comm, so the kernel's answers are kept.

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"weft/internal/wire"
)

// maxAge is how long the kernel's answers are trusted.
const maxAge = 500 * time.Millisecond

// Egress is the kernel's route to an address. It converts to transport.Egress, which
// describes the fields.
type Egress struct {
	Local        bool
	Unreachable  bool
	By           string
	SpeedMbps    int
	DefaultRoute bool
}

// Attachment describes a NIC, and the subnet of addr on it.
func Attachment(name string, addr netip.Addr) wire.Attachment {
	v := currentView()
	link := v.link(func(l Link) bool { return l.Name == name })
	attachment := wire.Attachment{SpeedMbps: v.speed(link), MTU: link.MTU, DefaultRoute: link.DefaultRoute}
	addr = plain(addr)
	attachment.Address = netip.PrefixFrom(addr, addr.BitLen())
	if at := slices.IndexFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr() == addr }); at >= 0 {
		attachment.Address = link.Addrs[at]
	}
	return attachment
}

// EgressOf says how the kernel would send from a NIC's address to a peer's. A
// neighbour on the NIC's own subnet is reached by that NIC, whichever others share the subnet.
func EgressOf(name string, from, to netip.Addr) Egress {
	v := currentView()
	from, to = plain(from), plain(to)
	switch {
	case v.holds(to):
		return Egress{Local: true}
	case !to.IsValid() || to.Is6() && to.IsLinkLocalUnicast():
		return Egress{}
	}
	own, way := v.link(func(l Link) bool { return l.Name == name }), v.route(from, to)
	switch {
	case way.local || way.unreachable:
		return Egress{Local: way.local, Unreachable: way.unreachable}
	case way.link == 0 || way.link == own.Index || way.isDirect() && own.isOnSubnet(to):
		return Egress{}
	}
	other := v.link(func(l Link) bool { return l.Index == way.link })
	return Egress{By: other.Name, SpeedMbps: v.speed(other), DefaultRoute: other.DefaultRoute}
}

// Holds reports whether addr is one of this host's own, so that to dial it is to reach this host.
func Holds(addr netip.Addr) bool { return currentView().holds(plain(addr)) }

func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

func (l Link) isOnSubnet(addr netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// view is the host's network at one time. Speeds and routes are added as they are asked for.
type view struct {
	taken  time.Time
	links  []Link
	limits func() map[int]int

	mu     sync.Mutex
	speeds map[int]int
	routes map[[2]netip.Addr]route
}

var latest struct {
	sync.Mutex
	view *view
}

func currentView() *view {
	latest.Lock()
	defer latest.Unlock()
	if old := latest.view; old == nil || time.Since(old.taken) > maxAge {
		links, err := readLinks()
		if err != nil && old != nil {
			links = old.links // as when the process is out of descriptors
		}
		latest.view = &view{
			taken: time.Now(), links: links, limits: sync.OnceValue(rateLimits),
			speeds: map[int]int{}, routes: map[[2]netip.Addr]route{},
		}
	}
	return latest.view
}

// link returns the zero Link if none matches.
func (v *view) link(matches func(Link) bool) Link {
	if at := slices.IndexFunc(v.links, matches); at >= 0 {
		return v.links[at]
	}
	return Link{}
}

func (v *view) holds(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.ContainsFunc(v.links, func(l Link) bool {
		return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == addr })
	})
}

func (v *view) speed(link Link) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	speed, known := v.speeds[link.Index]
	if !known {
		own, limit := linkSpeed(link.Name), v.limits()[link.Index]
		speed = min(cmp.Or(own, limit), cmp.Or(limit, own))
		v.speeds[link.Index] = speed
	}
	return speed
}

func (v *view) route(from, to netip.Addr) route {
	v.mu.Lock()
	defer v.mu.Unlock()
	way, known := v.routes[[2]netip.Addr{from, to}]
	if !known {
		way = findRoute(from, to)
		v.routes[[2]netip.Addr{from, to}] = way
	}
	return way
}
