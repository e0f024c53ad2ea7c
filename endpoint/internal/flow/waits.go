package flow

// What is unfinished, and for how long. The data path reads no clock, so a
// request's age counts from the first call here that finds it unfinished.

import (
	"time"

	"weft/internal/wire"
)

// Wait is something unfinished.
type Wait struct {
	Key   wire.Key
	Bytes int
	// Matched says that the peer has nothing left to post for it.
	Matched bool
	Since   time.Time
}

func date(since *time.Time, now time.Time) time.Time {
	if since.IsZero() {
		*since = now
	}
	return *since
}

// DateWaits starts the age of what is new.
func (r *Receiver) DateWaits(now time.Time) { r.Waits(now, func(Wait) {}) }

// DateWaits starts the age of what is new.
func (s *Sender) DateWaits(now time.Time) { s.Waits(now, func(Wait) {}) }

// Waits visits each unfilled buffer.
func (r *Receiver) Waits(now time.Time, visit func(Wait)) {
	for posted := range r.posted.all() {
		visit(Wait{posted.key, len(posted.value.Data), false, date(&posted.value.since, now)})
	}
}

// Waits visits each send that has not arrived.
func (s *Sender) Waits(now time.Time, visit func(Wait)) {
	for _, sends := range s.unfinished() {
		for w := range sends.all() {
			visit(Wait{w.key, len(w.value.data), w.value.wasGranted && !w.value.unposted, date(&w.value.since, now)})
		}
	}
	// NCCL takes these for done, but their receiver may be waiting. They are at
	// least as old as the last of them.
	for kept := range s.unacked.kept.all() {
		visit(Wait{kept.key, len(kept.value.message) - wire.HeaderSize, true, date(&s.unacked.since, now)})
	}
	for send := range s.confirmed.sizes.all() {
		visit(Wait{send.key, send.value, true, date(&s.confirmed.since, now)})
	}
}

// Busy reports whether any send has not arrived.
func (s *Sender) Busy() bool { return s.writing.len()+s.waiting.len() > 0 || s.awaitsLateAck() }

// InTransit reports whether any send waits only for the network.
func (s *Sender) InTransit() bool { return s.oldestGranted() != nil || s.awaitsLateAck() }

func (s *Sender) awaitsLateAck() bool { return s.unacked.kept.len()+s.confirmed.sizes.len() > 0 }

// AgeWrites reports whether a write has lasted since the previous call.
func (s *Sender) AgeWrites() (anyOld bool) {
	for w := range s.writing.all() {
		anyOld, w.value.waited = anyOld || w.value.waited, true
	}
	return anyOld
}

// Stall is a send in transit that has not moved for too long.
type Stall struct {
	Key   wire.Key
	Bytes int
	// Small says that only its copy is left, and Confirmed that it is done on the NIC's
	// word. Otherwise the next two count.
	Small, Confirmed bool
	Arrived          bool
	InFlight         int
}

// AgeStall adds elapsed to the age of the oldest send in transit, and reports
// whether that took it to the limit.
func (s *Sender) AgeStall(elapsed, limit time.Duration) (stall Stall, reached bool) {
	age := &s.unacked.stalled
	if c := &s.confirmed; c.sizes.len() > 0 {
		stall, age = Stall{Key: c.sizes.at(0).key, Bytes: c.sizes.at(0).value, Confirmed: true}, &c.stalled
	} else if r := s.oldestGranted(); r != nil {
		stall, age = Stall{Key: r.key, Bytes: len(r.data), Arrived: r.arrived, InFlight: r.inFlight}, &r.stalled
	} else if s.unacked.kept.len() > 0 {
		oldest := s.unacked.kept.at(0)
		stall = Stall{Key: oldest.key, Bytes: len(oldest.value.message) - wire.HeaderSize, Small: true}
	} else {
		return stall, false
	}
	*age += elapsed
	return stall, *age >= limit && *age-elapsed < limit
}

func (s *Sender) oldestGranted() *Send {
	if s.writing.len() > 0 {
		return s.writing.at(0).value
	}
	for w := range s.waiting.all() {
		if w.value.wasGranted {
			return w.value
		}
	}
	return nil
}
