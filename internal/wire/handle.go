// Package wire defines every byte that passes between two weft processes: the
// handle, the control channel's messages and the data paths' messages.
//
// The handle and Hello never change shape, so that any two releases can name each
// other's version. Any other change takes a new version, and ranks whose versions
// differ do not connect.
package wire

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"net/netip"

	"weft/internal/fault"
	"weft/internal/sys"
)

// HandleSize is the room that NCCL gives a handle.
const HandleSize = 128

// Magic opens every handle and every control connection.
const Magic = "weft"

// Handle tells a sender how to reach one listener.
type Handle struct {
	Identity
	Control  netip.AddrPort
	Standby  netip.AddrPort // a second way to the same process, if valid
	Secret   sys.Secret     // the listening process's; proves that a peer was given a handle
	Listener uint64
	Site     uint64 // equal for processes that share a loopback interface
}

type handleLayout struct {
	Magic            [4]byte
	Oldest, Newest   uint8
	Port             uint16
	Address          [16]byte
	Secret           sys.Secret
	Listener, Site   uint64
	Host             [38]byte
	Release          [12]byte
	StandbyPort      uint16
	StandbyAddress   [16]byte
	ChecksumOfOthers uint32
}

var order = binary.LittleEndian

func handleChecksum(raw *[HandleSize]byte) uint32 { return crc32.ChecksumIEEE(raw[:HandleSize-4]) }

// Encode returns the handle's bytes. Long names are cut.
func (h *Handle) Encode() (raw [HandleSize]byte) {
	layout := handleLayout{
		Oldest: h.Versions.Oldest, Newest: h.Versions.Newest,
		Port: h.Control.Port(), Address: h.Control.Addr().As16(),
		StandbyPort: h.Standby.Port(), StandbyAddress: h.Standby.Addr().As16(),
		Secret: h.Secret, Listener: h.Listener, Site: h.Site,
	}
	copy(layout.Magic[:], Magic)
	copy(layout.Host[:], h.Host)
	copy(layout.Release[:], h.Release)
	_, _ = binary.Encode(raw[:], order, &layout) // the layout is HandleSize long
	order.PutUint32(raw[HandleSize-4:], handleChecksum(&raw))
	return raw
}

// DecodeHandle reads a handle, which may come from another network plugin.
func DecodeHandle(raw *[HandleSize]byte) (Handle, error) {
	var layout handleLayout
	_, _ = binary.Decode(raw[:], order, &layout) // the layout is HandleSize long
	if string(layout.Magic[:]) != Magic {
		return Handle{}, fault.Usage.Errorf("the peer's handle is not weft's (it starts % x): that rank runs another network. "+
			"Set NCCL_NET_PLUGIN=weft and NCCL_NET=weft on every rank, and see there why weft did not load", layout.Magic)
	}
	if layout.ChecksumOfOthers != handleChecksum(raw) {
		return Handle{}, fault.Usage.Errorf("the peer's handle is corrupt: its checksum does not match")
	}
	text := func(field []byte) string { return string(bytes.TrimRight(field, "\x00")) }
	return Handle{
		Identity: Identity{
			Host: text(layout.Host[:]), Release: text(layout.Release[:]),
			Versions: Versions{Oldest: layout.Oldest, Newest: layout.Newest},
		},
		Control: addressFrom(layout.Address, layout.Port), Standby: addressFrom(layout.StandbyAddress, layout.StandbyPort),
		Secret: layout.Secret, Listener: layout.Listener, Site: layout.Site,
	}, nil
}

func addressFrom(ip [16]byte, port uint16) netip.AddrPort {
	if port == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(ip).Unmap(), port)
}
