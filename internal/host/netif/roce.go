package netif

// RoCE is routed as the kernel's RDMA address resolution does it: only routes that
// leave by the GID's own interface count, whatever a socket would take.

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"weft/internal/wire"
)

// RoCEAttachment is Attachment for a GID. Nothing is known of one whose interface
// is in another network namespace.
func RoCEAttachment(name string, addr netip.Addr) wire.Attachment {
	if Named(currentView().links, name).Index == 0 {
		return wire.Attachment{}
	}
	return Attachment(name, addr)
}

// RoCEEgress is EgressOf for RoCE v2, which never leaves by another NIC.
func RoCEEgress(name string, from, to netip.Addr) Egress {
	v := currentView()
	from, to = plain(from), plain(to)
	own := Named(v.links, name)
	switch {
	case own.Index == 0 || !to.IsValid():
		return Egress{}
	case from.Is4() != to.Is4():
		return Egress{Unreachable: true}
	case v.holds(to):
		return Egress{Local: true}
	}
	way := roceRoute{own.Index, from, to}
	return Egress{Unreachable: !own.IsOnSubnet(to) && !v.roceRoutes.get(way, way.exists)}
}

type roceRoute struct {
	link     int
	from, to netip.Addr
}

// exists is true also if the kernel cannot be asked.
func (r roceRoute) exists() bool {
	bits := uint8(r.to.BitLen())
	answers, err := askRoute(message[unix.RtMsg]{
		// Without this flag, IPv4 takes an address with no route to be on the link.
		unix.RtMsg{Family: family(r.to), Dst_len: bits, Src_len: bits, Flags: unix.RTM_F_FIB_MATCH},
		attributes{unix.RTA_DST: r.to.AsSlice(), unix.RTA_SRC: r.from.AsSlice(), unix.RTA_OIF: native.AppendUint32(nil, uint32(r.link))},
	})
	if errors.Is(err, errNoRoute) {
		return false
	}
	// IPv6 only prefers the interface, and may give another NIC's gateway.
	return len(answers) == 0 || !answers[0].has(unix.RTA_OIF) || answers[0].number(unix.RTA_OIF) == r.link
}
