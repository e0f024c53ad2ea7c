package memnet

// A rail that Offloads is like an RDMA NIC on a reliable connection. The other end
// acknowledges a packet once its event is queued there, polled or not. That
// acknowledgement is a packet too, so it may be late or lost.

import (
	"slices"

	"weft/endpoint/transport"
)

func (p *path) completesEarly() bool {
	r := p.lane.rail
	return r.info.CopiesOnCPU || r.info.Offloads && r.network.options.EarlyCompletion
}

// acknowledge follows the arrival of a packet, on a stepped network.
func (p *path) acknowledge(k *packet) {
	if !p.lane.rail.info.Offloads {
		p.complete(k)
	} else if k.taken {
		p.peer.fly(packet{op: k.op, isAck: true, byFastPath: k.byFastPath})
	}
}

// acknowledged completes a packet, unless an end that is closed or broken has ignored it.
func (p *path) acknowledged(k *packet) {
	if k.taken || !p.lane.rail.info.Offloads {
		p.complete(k)
	}
}

// Drain implements transport.Drainer.
func (p *path) Drain() (landed []transport.Event) {
	l, n := p.lane, p.lane.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.options.NoDrain {
		return nil
	}
	for _, event := range slices.Concat(l.polled.events[l.taken:], l.unpolled, l.filling.events) {
		if event.Kind == transport.Landed && event.Path == p.id {
			landed = append(landed, event)
		}
	}
	return landed
}

// Reset fails the rail's lanes as a reset of the NIC does: what they have acknowledged
// and not yet reported is lost. It reports whether a piece was among that.
func (r *Rail) Reset(cause error) (lostPiece bool) {
	n := r.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.paths {
		if l := p.lane; l.rail == r {
			queued := slices.Concat(l.polled.events[l.taken:], l.unpolled, l.filling.events)
			lostPiece = lostPiece || slices.ContainsFunc(queued, func(event transport.Event) bool { return event.Kind == transport.Landed })
			l.polled.events, l.taken, l.unpolled, l.filling.events = nil, 0, nil, nil
			p.broken, l.failure = true, cause
			l.wakeIfArmed()
		}
	}
	return lostPiece
}
