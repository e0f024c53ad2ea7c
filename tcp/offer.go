package tcp

import (
	"net/netip"

	"weft/internal/host/netif"
	"weft/internal/sys"
)

// offer is what one end of a path tells the other, over the control channel.
type offer struct {
	Token  token
	Secret sys.Secret
	Bulk   bool
	// The rest is netif.Ports. The ports are zero at the sender's end of a bulk path, which nobody dials.
	Plain, LinkLocal addrPort
	Bound            uint16
	Sharing          netif.Sharing
}

type addrPort struct {
	Address [16]byte
	Port    uint16
}

func pack(at netip.AddrPort) addrPort { return addrPort{at.Addr().As16(), at.Port()} }

func (a addrPort) unpack() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(a.Address).Unmap(), a.Port)
}

func (o offer) ports() netif.Ports {
	return netif.Ports{Plain: o.Plain.unpack(), Bound: o.Bound, LinkLocal: o.LinkLocal.unpack(), Sharing: o.Sharing}
}
