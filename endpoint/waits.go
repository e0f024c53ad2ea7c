package endpoint

// The data path reads no clock. A request is dated by the first slow tending
// that finds it unfinished, so its age is short by up to one period.

import (
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// wait is something unfinished on a comm.
type wait struct {
	need  monitor.Need
	key   wire.Key
	bytes int
	since *time.Time // zero until it is dated
}

func (w wait) date(now time.Time) {
	if w.since.IsZero() {
		*w.since = now
	}
}

// waits yields what the comm waits for. The comm is locked.
func (c *comm) waits(yield func(wait)) {
	switch end := c.role.(type) {
	case *SendComm:
		end.sendWaits(yield)
	case *RecvComm:
		for posted := range end.posted.all() {
			d := posted.value
			yield(wait{monitor.PeersSend, d.key, len(d.data), &d.since})
		}
	}
}

func (c *comm) dateWaits() {
	now := c.engine.now()
	c.waits(func(w wait) { w.date(now) })
}

func (s *SendComm) sendWaits(yield func(wait)) {
	if !s.connected.Load() {
		yield(wait{need: monitor.Route, since: &s.tally.openedAt})
	}
	unmatched, matched := monitor.PeersReceive, monitor.Delivery
	if s.primary == nil || s.primary.state != up {
		unmatched, matched = monitor.Route, monitor.Route
	}
	for w := range s.writing.all() {
		yield(wait{matched, w.key, len(w.value.data), &w.value.since})
	}
	for w := range s.waiting.all() {
		need := unmatched
		if w.value.wasGranted {
			need = matched
		}
		yield(wait{need, w.key, len(w.value.data), &w.value.since})
	}
	// NCCL takes these for done, but their receiver may be waiting. They are at
	// least as old as the last of them.
	for kept := range s.copies.kept.all() {
		yield(wait{matched, kept.key, len(kept.value.message) - wire.HeaderSize, &s.tally.copiedAt})
	}
}
