package netif

// What the choice of a route needs to know of this host. The engine asks for each
// comm, so the kernel's answers are kept.

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"weft/internal/host/sysroot"
	"weft/internal/wire"
)

// maxAge is how long the kernel's answers are trusted. Events tell of links and addresses
// sooner. Routes are not watched, as they change all the time on some hosts.
const maxAge = 500 * time.Millisecond

// Egress is the kernel's route to an address. The zero value leaves by the rail's own NIC.
type Egress struct {
	// Local says that this host holds the address itself.
	Local bool
	// Unreachable says that no route leads there.
	Unreachable bool
	// By names another NIC by which the packets would leave. The next two are its Attachment's.
	By           string
	SpeedMbps    int
	DefaultRoute bool
}

// Attachment describes a NIC, and the subnet of addr on it.
func Attachment(name string, addr netip.Addr) wire.Attachment {
	v := currentView()
	link := Named(v.links, name)
	address := cmp.Or(link.prefixOf(addr), netip.PrefixFrom(plain(addr), plain(addr).BitLen()))
	return wire.Attachment{Address: address, SpeedMbps: v.speed(link), MTU: link.MTU, DefaultRoute: link.DefaultRoute}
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
	own, way := Named(v.links, name), v.route(from, to)
	switch {
	case way.local || way.unreachable:
		return Egress{Local: way.local, Unreachable: way.unreachable}
	case way.link == 0 || way.link == own.Index || way.isDirect() && own.IsOnSubnet(to):
		return Egress{}
	}
	other := numbered(v.links, way.link)
	return Egress{By: other.Name, SpeedMbps: v.speed(other), DefaultRoute: other.DefaultRoute}
}

func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// IsOnSubnet reports whether addr, which has no zone, is on one of the link's subnets.
func (l Link) IsOnSubnet(addr netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// view is the host's network at one time. The other facts are added as they are asked for.
type view struct {
	root   sysroot.Root // of the sysctls
	taken  time.Time
	links  []Link
	limits func() map[int]int

	speeds     *memo[string, int]
	routes     memo[[2]netip.Addr, route]
	roceRoutes memo[roceRoute, bool]
	settings   memo[[2]string, int]
}

// memo keeps answers.
type memo[K comparable, V any] struct {
	mu    sync.Mutex
	known map[K]V
}

func (m *memo[K, V]) get(key K, find func() V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, known := m.known[key]
	if !known {
		if value = find(); m.known == nil {
			m.known = map[K]V{}
		}
		m.known[key] = value
	}
	return value
}

var latest struct {
	sync.Mutex
	view *view
}

func newView(links []Link) *view {
	return &view{taken: time.Now(), links: links, limits: sync.OnceValue(rateLimits), speeds: &memo[string, int]{}}
}

func currentView() *view {
	latest.Lock()
	defer latest.Unlock()
	old := latest.view
	if old != nil && time.Since(old.taken) < maxAge {
		return old
	}
	links, err := readLinks()
	if latest.view = newView(links); old != nil {
		// To ask for a speed may take a firmware command, and none changes without a link event.
		if latest.view.speeds = old.speeds; err != nil {
			latest.view.links = old.links // as when the process is out of descriptors
		}
	}
	return latest.view
}

// freshView follows an event.
func freshView() (*view, error) {
	latest.Lock()
	defer latest.Unlock()
	links, err := readLinks()
	if err != nil {
		return nil, err
	}
	latest.view = newView(links)
	return latest.view, nil
}

// Named returns the zero Link if there is none of that name.
func Named(links []Link, name string) Link {
	return first(links, func(l Link) bool { return l.Name == name })
}

func numbered(links []Link, index int) Link {
	return first(links, func(l Link) bool { return l.Index == index })
}

func first[T any](list []T, matches func(T) bool) (found T) {
	if at := slices.IndexFunc(list, matches); at >= 0 {
		found = list[at]
	}
	return found
}

// prefixOf returns one of the link's addresses with its subnet, or else the zero value.
func (l Link) prefixOf(addr netip.Addr) netip.Prefix {
	return first(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == plain(addr) })
}

func (v *view) holds(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.ContainsFunc(v.links, func(l Link) bool { return l.prefixOf(addr).IsValid() })
}

func (v *view) speed(link Link) int {
	own, limit := v.speeds.get(link.Name, func() int { return linkSpeed(link.Name) }), v.limits()[link.Index]
	return min(cmp.Or(own, limit), cmp.Or(limit, own))
}

func (v *view) route(from, to netip.Addr) route {
	return v.routes.get([2]netip.Addr{from, to}, func() route { return findRoute(from, to) })
}

// setting returns an IPv4 sysctl of a link. The greater of its own and that of "all" counts.
func (v *view) setting(link Link, key string) int {
	return v.settings.get([2]string{link.Name, key}, func() (greatest int) {
		for _, scope := range []string{"all", link.Name} {
			value, _ := strconv.Atoi(v.root.Text("/proc/sys/net/ipv4/conf/" + scope + "/" + key))
			greatest = max(greatest, value)
		}
		return greatest
	})
}
