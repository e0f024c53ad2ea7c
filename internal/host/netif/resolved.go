package netif

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Resolved reports whether a neighbour with this address has answered ARP, or its like in IPv6.
func Resolved(addr netip.Addr) bool {
	const answered = unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PERMANENT
	neighbours, _ := list(unix.RTM_GETNEIGH, unix.NdMsg{Family: family(addr)}) // without them, none is known
	return slices.ContainsFunc(neighbours, func(m message[unix.NdMsg]) bool {
		return m.address(unix.NDA_DST) == plain(addr) && m.header.State&answered != 0
	})
}
