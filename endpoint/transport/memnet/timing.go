package memnet

// On a network with a clock, each path sends through a pipe that takes time. A rail
// that copies on the CPU is like TCP, and any other like RDMA.

import (
	"errors"
	"slices"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet/timed"
)

// headerSize stands for the framing of a message or a piece.
const headerSize = 32

// Timing makes a network take time. One thread must then run the clock and all else.
type Timing struct {
	Clock *timed.Clock
	// Ways says where the packets of a path go, from the rail that dials.
	Ways func(from, to *Rail) (there, back timed.Way)
	// Woken is called when one of a rail's lanes has something new to poll.
	Woken func(*Rail)
}

var errRetries = errors.New("the transport retries ran out")

func (p *path) isSocket() bool { return p.lane.rail.info.CopiesOnCPU }

func (p *path) locked(do func()) func() {
	return func() {
		p.lane.rail.network.mu.Lock()
		defer p.lane.rail.network.mu.Unlock()
		do()
	}
}

// layPipe follows Connect. Only a socket has a handshake.
func (p *path) layPipe(timing *Timing) {
	p.pipe = &timed.Pipe{Clock: timing.Clock}
	if p.dials {
		p.pipe.There, p.pipe.Back = timing.Ways(p.lane.rail, p.peer.lane.rail)
	} else {
		p.pipe.Back, p.pipe.There = timing.Ways(p.peer.lane.rail, p.lane.rail)
	}
	if !p.isSocket() {
		p.pipe.GiveUp = p.locked(func() { p.fail(errRetries) })
	}
	switch {
	case !p.dials:
	case p.isSocket():
		p.pipe.Write(timed.Write{Size: 1, Acked: p.locked(p.comeUp)})
	default:
		p.comeUp()
	}
}

func (p *path) launchTimed(k packet) {
	if !p.lane.rail.network.options.NoCopy || !k.isWrite && k.placed.Total == 0 {
		k.data = slices.Clone(k.data)
	}
	write := timed.Write{Size: headerSize + len(k.data), Arrived: p.locked(func() { p.arrive(&k, len(k.data)) })}
	if complete := p.locked(func() { p.acknowledged(&k) }); p.isSocket() {
		write.Taken = complete
	} else {
		write.Acked = complete
	}
	p.pipe.Write(write)
}

func (p *path) timedStats() (stats transport.PathStats) {
	if p.isSocket() {
		stats.AckedBytes, stats.Retransmits = uint64(p.pipe.Acked()), p.pipe.Retransmits()
		stats.RoundTrip, stats.LateRoundTrip = p.pipe.RoundTrips()
	}
	return stats
}
