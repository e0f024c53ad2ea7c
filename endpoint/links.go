package endpoint

// Each link's time in delivery and its retransmits.
//
// The clock runs only while both ends are ready, so that a late peer never counts against
// a link. A sender knows that from its grant. Where pieces leave without one, only the
// receiver does, and it times each piece from its placing to its landing.

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/meter"
	"weft/endpoint/transport"
	"weft/internal/monitor"
)

const (
	// leastTimed spares shorter messages the clock. Their time says little of a link's rate.
	leastTimed = 64 << 10
	// timedBatch is how much a path that stays busy delivers between two looks at the clock.
	timedBatch = 4 << 20
	// lossPeriods is how many slow periods pass between two counts of a busy comm's retransmits.
	lossPeriods = 4
	// maxRailName is the kernel's limit for an RDMA device.
	maxRailName = 64
)

type linkKey struct {
	rail, peerHost, peerRail string
	inbound                  bool
}

// link is shared by all comms. No other lock is taken under its own.
type link struct {
	clock transport.LinkClock

	mu      sync.Mutex
	counted transport.LinkReading
	meter   meter.Meter
}

// count moves what the clock has gathered into the meter.
func (l *link) count(now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	busy, bytes := l.clock.Since(&l.counted, now)
	l.meter.Deliver(now, busy, bytes)
}

// linkTable outlives the comms.
type linkTable struct {
	mu    sync.Mutex
	links map[linkKey]*link
}

func (t *linkTable) find(key linkKey) *link {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.links == nil {
		t.links = map[linkKey]*link{}
	}
	if t.links[key] == nil && len(t.links) >= maxFlows {
		key.peerHost, key.peerRail = otherPeers.Host, ""
	}
	if t.links[key] == nil {
		t.links[key] = &link{}
	}
	return t.links[key]
}

// readLinks holds each lock only for a copy, as the data path waits for both.
func (e *Engine) readLinks() (links []monitor.Link) {
	t := &e.totals.links
	t.mu.Lock()
	all := maps.Clone(t.links)
	t.mu.Unlock()
	for key, l := range all {
		l.mu.Lock()
		copied, counted := l.meter, l.counted
		now := e.uptime()
		busy, bytes := l.clock.Since(&counted, now)
		l.mu.Unlock()
		copied.Deliver(now, busy, bytes)
		read := copied.Read(now)
		if read.Rail, read.PeerHost, read.PeerRail, read.Inbound = key.rail, key.peerHost, key.peerRail, key.inbound; read.Total != (monitor.Carried{}) {
			links = append(links, read)
		}
	}
	slices.SortStableFunc(links, func(a, b monitor.Link) int {
		return cmp.Or(cmp.Compare(a.PeerHost, b.PeerHost), cmp.Compare(a.Rail, b.Rail), cmp.Compare(a.PeerRail, b.PeerRail), cmp.Compare(a.Total.Packets, b.Total.Packets))
	})
	return links
}

// transit is what one path has in delivery. The comm's lock guards it.
type transit struct {
	link *link // nil until the path is up
	// peerRail is the sender's word, at the receiver's end.
	peerRail  string
	pending   int
	delivered int // and not yet in the link's figures
	pieces    int // of pending, where they complete one by one
}

func (p *path) joinLinkLocked() {
	c := p.comm
	key := linkKey{p.rail.Info.Name, c.peer.Host, p.transit.peerRail, !c.sends}
	if c.sends {
		key.peerRail = p.timing.Route.PeerRail
	}
	p.transit.link = c.engine.totals.links.find(key)
}

func (p *path) beginTransitLocked(size int) {
	t := &p.transit
	if t.link == nil {
		return
	}
	if t.pending == 0 {
		now := p.comm.engine.uptime()
		t.link.clock.Begin(now)
		t.link.count(now)
	}
	t.pending += size
}

// takeOverTransitLocked takes a piece in flight from a fast path, which has started the clock for it.
func (p *path) takeOverTransitLocked(size int) {
	if t := &p.transit; size >= leastTimed {
		t.pieces, t.pending = t.pieces+1, t.pending+size
	}
}

// endTransitLocked takes bytes out of delivery, which have arrived or else have lost their path.
func (p *path) endTransitLocked(size int, arrived bool) {
	t := &p.transit
	if size = min(size, t.pending); size == 0 {
		return
	}
	if t.pending -= size; arrived {
		t.delivered += size
	}
	if t.pending > 0 && t.delivered < timedBatch {
		return
	}
	now := p.comm.engine.uptime()
	if t.link.clock.Deliver(t.delivered); t.pending == 0 {
		t.link.clock.End(now)
	}
	t.link.count(now)
	t.delivered = 0
}

// timePieceLocked follows the post of a piece that has its grant. If its completion is no proof of
// delivery, the comm has one route, and the primary path times the send up to its acknowledgement.
func (s *SendComm) timePieceLocked(p *path, op *flow.Op) {
	switch {
	case op.SendSize() < leastTimed:
	case p.rail.Info.Offloads || p.gauge != nil:
		p.transit.pieces++
		p.beginTransitLocked(len(op.Data))
	case s.primary != nil:
		s.primary.beginTransitLocked(len(op.Data))
	}
}

// timeRetiredLocked counts a piece as one of the mean size.
func (p *path) timeRetiredLocked(piece flow.Hold, completed bool) {
	if t := &p.transit; t.pieces > 0 && piece.SendSize() >= leastTimed {
		p.endTransitLocked(t.pending/t.pieces, completed)
		t.pieces--
	}
}

// timeAckLocked precedes the handling of an acknowledgement.
func (s *SendComm) timeAckLocked() {
	p := s.primary
	if p == nil || p.transit.pending == 0 || p.transit.pieces > 0 {
		return
	}
	for _, key := range s.ack.Done {
		if size := s.flow.WritingSize(key); size >= leastTimed {
			p.endTransitLocked(size, true)
		}
	}
}

// countLosses asks the kernel about a sender's sockets, once that many slow periods of traffic have
// passed. Asking can wait for a worker's copy, so the caller holds no lock.
func (c *comm) countLosses(periods int) {
	var room [16]*path // on the stack
	paths := room[:0]
	c.locked(func() {
		if !c.sends || c.counters.unasked < periods && (periods > 1 || !c.armed[slow]) {
			return
		}
		c.counters.unasked = 0
		for _, p := range c.paths {
			if p.state == up {
				paths = append(paths, p)
			}
		}
	})
	for _, p := range paths {
		if socket, counts := p.backend.(transport.LossCounter); counts {
			packets, retransmits := socket.TakeLosses()
			l, now := p.transit.link, c.engine.uptime()
			l.mu.Lock()
			l.meter.Sent(now, packets, retransmits)
			l.mu.Unlock()
		}
	}
}
