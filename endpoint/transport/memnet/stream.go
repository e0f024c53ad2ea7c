package memnet

// On a rail that Streams, a path is like a socket. What arrives waits in a short
// inbox until the lane is polled, and a piece stays there until it has a place.

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

// inboxRoom is small, so that an unread piece soon holds up the sender.
const inboxRoom = 3

// inbox is guarded by the network's mutex.
type inbox struct {
	packets []packet
	paused  bool
	into    []byte // the place of the first, once it has one
}

func (p *path) Stream(op transport.OpID, piece *wire.Piece, data []byte) error {
	if !p.bulk {
		panic("a piece was sent on a path that other comms may share")
	}
	return p.launch(packet{op: op, data: data, placed: *piece})
}

func (p *path) Resume() {
	p.lane.rail.network.mu.Lock()
	defer p.lane.rail.network.mu.Unlock()
	p.inbox.paused = false
	p.lane.wakeIfArmed()
}

func (p *path) Stats() transport.PathStats {
	p.lane.rail.network.mu.Lock()
	defer p.lane.rail.network.mu.Unlock()
	if p.pipe != nil {
		return p.timedStats()
	}
	return transport.PathStats{RoundTrip: p.lane.rail.network.options.RoundTrip}
}

func (p *path) enqueue(k *packet) {
	if p.closed || p.broken {
		return
	}
	if len(p.inbox.packets) == 0 && k.placed.Total == 0 {
		p.lane.post(transport.Event{Kind: transport.Received, Path: p.id, Message: k.data})
		return
	}
	queued := *k
	if !p.lane.rail.network.options.NoCopy || k.placed.Total == 0 {
		queued.data = slices.Clone(k.data)
	}
	p.inbox.packets = append(p.inbox.packets, queued)
	p.lane.wakeIfArmed()
}

// read takes one step with the first packet. It is called with the network
// unlocked, as the engine's Placer takes a lock of its own.
func (p *path) read() {
	n, in := p.lane.rail.network, &p.inbox
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(in.packets) == 0 || in.paused || p.broken {
		return
	}
	k := in.packets[0]
	event := transport.Event{Kind: transport.Received, Path: p.id, Message: k.data}
	if k.placed.Total > 0 {
		if event = (transport.Event{Kind: transport.Landed, Path: p.id, Length: len(k.data)}); in.into == nil {
			p.placeFirst(k)
			return
		}
		if !n.options.NoCopy {
			copy(in.into, k.data)
		}
	}
	in.packets, in.into = slices.Delete(in.packets, 0, 1), nil
	p.lane.post(event)
}

// placeFirst copies half of the piece, so that a fence can come before the rest.
func (p *path) placeFirst(k packet) {
	n, in := p.lane.rail.network, &p.inbox
	p.placing = k.placed
	n.mu.Unlock()
	into := p.placer.Place(&p.placing)
	n.mu.Lock()
	p.lane.rail.touch(into)
	if in.into, in.paused = into, into == nil; into != nil && !n.options.NoCopy {
		copy(into, k.data[:len(k.data)/2])
	}
	p.lane.post(transport.Event{Kind: transport.Moved})
}
