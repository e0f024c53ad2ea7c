package ofi

import (
	"net/netip"

	"weft/endpoint/transport"
	"weft/internal/host/netif"
)

// losses counts the packets of a dialed path. libfabric hides the socket, so the kernel is asked by its addresses.
type losses struct {
	socket netif.Socket
	counts transport.LossCounts
}

// findSocket follows the coming up of a dialed path. Without its port, nothing is counted.
func (p *path) findSocket() {
	if port, err := p.ep.LocalPort(); err == nil {
		nic := p.lane.rail.nic.Now()
		p.losses.Store(&losses{socket: netif.SocketBetween(netip.AddrPortFrom(nic.Addr, port), p.address, nic.Index)})
	}
}

// TakeLosses implements transport.LossCounter.
func (p *path) TakeLosses() (packets, retransmits int) {
	if l := p.losses.Load(); l != nil {
		if sent, again, found := l.socket.Packets(); found {
			return l.counts.Advance(sent, again)
		}
	}
	return 0, 0
}
