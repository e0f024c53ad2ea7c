package flow

// After a fault, both ends fence all their paths and then rewind. Whatever had
// not arrived whole starts again, and a buffer that is written twice gets the
// same bytes.

import (
	"slices"

	"weft/internal/wire"
)

// Rewind forgets the pieces and the grants of unfilled buffers, and returns what
// the receiver holds. The caller fills in the rest.
func (r *Receiver) Rewind() *wire.Resume {
	r.ready, r.toGrant = matchQueue[int]{}, matchQueue[*RecvBuffer]{}
	for posted := range r.posted.all() {
		if b := posted.value; b.isGranted {
			b.size, b.pieces, b.seen = 0, 0, [len(b.seen)]uint64{}
			r.toGrant.add(b.key, b)
		}
	}
	return &wire.Resume{Received: r.window.received, Released: r.window.released, Unfinished: r.unfinished()}
}

func (r *Receiver) unfinished() (keys []wire.Key) {
	for posted := range r.posted.all() {
		keys = append(keys, posted.key)
	}
	return keys
}

// Pause ignores grants until Rewind, as they name paths that are being given up.
func (s *Sender) Pause() { s.state = max(s.state, paused) }

// Rewind returns every send that has not landed to where it began. Every piece
// must have been retired.
func (s *Sender) Rewind(resume *wire.Resume) error {
	if err := s.unacked.acknowledge(resume.Received, resume.Released); err != nil {
		return err
	}
	s.unacked.rewind()
	later := s.waiting
	s.waiting, s.grants, s.ready = matchQueue[*Send]{}, matchQueue[wire.Grant]{}, queue[wire.DataMsg]{}
	s.cutting, s.uncut, s.state = queue[*Send]{}, 0, sending
	for s.writing.len() > 0 {
		r := s.writing.pop().value
		switch {
		case slices.Contains(resume.Unfinished, r.key):
			s.wait(r)
		case r.cut < len(r.data):
			return wire.ProtocolErrorf("it holds all of %v, which was not all sent", r.key)
		default:
			r.complete()
		}
	}
	for w := range later.all() {
		s.waiting.push(w)
	}
	for w := range s.waiting.all() {
		s.sayReady(w.value)
	}
	return s.spendCredit()
}
