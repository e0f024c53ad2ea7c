package memnet

import "weft/endpoint/transport"

// Delivery implements transport.DeliveryMeter. It is zero on a network that takes no time.
func (p *path) Delivery() transport.Delivery {
	p.lane.rail.network.mu.Lock()
	defer p.lane.rail.network.mu.Unlock()
	if p.pipe == nil {
		return transport.Delivery{}
	}
	return transport.Delivery{
		Acked: uint64(p.pipe.Acked()), Packets: p.pipe.Packets(), Retransmits: p.pipe.Retransmits(),
		Busy: p.pipe.Busy(), Pending: p.pipe.Pending(), RoundTrip: p.pipe.MeanRoundTrip(),
	}
}
