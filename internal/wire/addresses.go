package wire

import (
	"net/netip"
	"slices"
)

// MaxAddresses is the most control addresses that a process names. So many fit a hello.
const MaxAddresses = 32

// packedPort in a handle's Standby says that its 16 bytes are up to four IPv4 addresses, with
// Control's port. Two addresses are too few for a host that has a cable to each peer. Any release
// can still name the version, which takes only Control.
const packedPort = 1

// SetAddresses fills Control and Standby with as many of the addresses as fit. The
// first two always do. There must be one.
func (h *Handle) SetAddresses(addresses []netip.AddrPort) {
	h.Control, h.Standby = addresses[0], netip.AddrPort{}
	others := slices.DeleteFunc(slices.Clone(addresses[1:]), func(a netip.AddrPort) bool { return a.Port() == packedPort })
	if len(others) == 0 {
		return
	}
	h.Standby = others[0]
	others = slices.DeleteFunc(others, func(a netip.AddrPort) bool { return !a.Addr().Is4() || a.Port() != h.Control.Port() })
	if len(others) > 1 && others[0] == h.Standby {
		var packed [16]byte
		for i, address := range others[:min(len(others), len(packed)/4)] {
			copy(packed[4*i:], address.Addr().AsSlice())
		}
		h.Standby = netip.AddrPortFrom(netip.AddrFrom16(packed), packedPort)
	}
}

// Addresses returns where the handle's process listens, best first.
func (h *Handle) Addresses() []netip.AddrPort {
	addresses := []netip.AddrPort{h.Control}
	switch {
	case h.Standby.Port() == packedPort:
		packed := h.Standby.Addr().As16()
		for octets := range slices.Chunk(packed[:], 4) {
			if address := netip.AddrFrom4([4]byte(octets)); !address.IsUnspecified() {
				addresses = append(addresses, netip.AddrPortFrom(address, h.Control.Port()))
			}
		}
	case h.Standby.IsValid():
		addresses = append(addresses, h.Standby)
	}
	return addresses
}
