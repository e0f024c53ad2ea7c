package netif

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// route is the kernel's way to an address. The zero value says that it is not known.
type route struct {
	link                        int
	gateway, local, unreachable bool
}

func (r route) isDirect() bool { return r.link != 0 && !r.gateway && !r.local }

func family(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

var errNoRoute = errors.New("no route")

// askRoute tells the answer that there is no route from a failure to ask.
func askRoute(request message[unix.RtMsg]) ([]message[unix.RtMsg], error) {
	answers, err := ask(unix.RTM_GETROUTE, 0, request)
	// The last two are the answers of prohibit and blackhole routes.
	if slices.Contains([]error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, err) {
		return nil, errNoRoute
	}
	return answers, err
}

// findRoute asks as for a socket that is bound to an address, but to no NIC.
func findRoute(from, to netip.Addr) route {
	request := message[unix.RtMsg]{unix.RtMsg{Family: family(to), Dst_len: uint8(to.BitLen())}, attributes{unix.RTA_DST: to.AsSlice()}}
	if from.BitLen() == to.BitLen() {
		request.header.Src_len, request.attributes[unix.RTA_SRC] = uint8(from.BitLen()), from.AsSlice()
	}
	answers, err := askRoute(request)
	if errors.Is(err, errNoRoute) {
		return route{unreachable: true}
	}
	if len(answers) == 0 {
		return route{}
	}
	m := answers[0]
	return route{link: m.number(unix.RTA_OIF), gateway: m.has(unix.RTA_GATEWAY) || m.has(unix.RTA_VIA), local: m.header.Type == unix.RTN_LOCAL}
}

// defaultRouteLinks returns the links of each family's best default route. Other tables
// than the main one do not count: source routing gives each data NIC a default of its own.
func defaultRouteLinks() map[int]bool {
	links := map[int]bool{}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		routes, _ := list(unix.RTM_GETROUTE, unix.RtMsg{Family: family}) // without them, no link has one
		var best attributes
		for _, m := range routes {
			isDefault := m.header.Family == family && m.header.Dst_len == 0 && m.header.Table == unix.RT_TABLE_MAIN && m.header.Type == unix.RTN_UNICAST
			if isDefault && (best == nil || m.number(unix.RTA_PRIORITY) < best.number(unix.RTA_PRIORITY)) {
				best = m.attributes
			}
		}
		links[best.number(unix.RTA_OIF)] = true
		for hops := best[unix.RTA_MULTIPATH]; len(hops) >= unix.SizeofRtNexthop; {
			hop, _ := parseMessage[unix.RtNexthop](hops)
			links[int(hop.header.Ifindex)] = true
			hops = hops[min(max(aligned(int(hop.header.Len)), unix.SizeofRtNexthop), len(hops)):]
		}
	}
	return links
}
