package netif

// RoCE is routed as the kernel's RDMA address resolution does it: only routes that
// leave by the GID's own interface count, whatever a socket would take.

import (
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"weft/internal/wire"
)

// RoCEAttachment is Attachment for a GID. Nothing is known of one whose interface
// is in another network namespace.
func RoCEAttachment(name string, addr netip.Addr) wire.Attachment {
	if currentView().link(func(l Link) bool { return l.Name == name }).Index == 0 {
		return wire.Attachment{}
	}
	return Attachment(name, addr)
}

// RoCEEgress is EgressOf for RoCE v2, which never leaves by another NIC.
func RoCEEgress(name string, from, to netip.Addr) Egress {
	v := currentView()
	from, to = plain(from), plain(to)
	own := v.link(func(l Link) bool { return l.Name == name })
	switch {
	case own.Index == 0 || !to.IsValid():
		return Egress{}
	case from.Is4() != to.Is4():
		return Egress{Unreachable: true}
	case v.holds(to):
		return Egress{Local: true}
	}
	return Egress{Unreachable: !own.isOnSubnet(to) && !roceRoutes.has(v, roceRoute{own.Index, from, to})}
}

type roceRoute struct {
	link     int
	from, to netip.Addr
}

// roceCache keeps the kernel's answers as long as a view lasts.
type roceCache struct {
	mu     sync.Mutex
	view   *view
	exists map[roceRoute]bool
}

var roceRoutes roceCache

func (c *roceCache) has(v *view, r roceRoute) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.view != v {
		c.view, c.exists = v, map[roceRoute]bool{}
	}
	exists, known := c.exists[r]
	if !known {
		exists = r.exists()
		c.exists[r] = exists
	}
	return exists
}

// exists is true also if the kernel cannot be asked.
func (r roceRoute) exists() bool {
	bits := uint8(r.to.BitLen())
	answers, err := ask(unix.RTM_GETROUTE, 0, message[unix.RtMsg]{
		// Without this flag, IPv4 takes an address with no route to be on the link.
		unix.RtMsg{Family: family(r.to), Dst_len: bits, Src_len: bits, Flags: unix.RTM_F_FIB_MATCH},
		attributes{unix.RTA_DST: r.to.AsSlice(), unix.RTA_SRC: r.from.AsSlice(), unix.RTA_OIF: native.AppendUint32(nil, uint32(r.link))},
	})
	switch err { //nolint:errorlint // a wrapped errno is a failure to ask, and no answer
	case unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL:
		return false
	}
	// IPv6 only prefers the interface, and may give another NIC's gateway.
	return len(answers) == 0 || !answers[0].has(unix.RTA_OIF) || answers[0].number(unix.RTA_OIF) == r.link
}
