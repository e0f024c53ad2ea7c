package flow

// After a fault, both ends fence all their paths and then rewind. Whatever had
// not arrived whole starts again, and a buffer that is written twice gets the
// same bytes.

import (
	"cmp"

	"weft/internal/wire"
)

// Rewind forgets the pieces and the grants of unfilled buffers, and returns what
// the receiver holds. The caller fills in the rest.
func (r *Receiver) Rewind() *wire.Resume {
	r.ready, r.toGrant, r.lateAcks = matchQueue[int]{}, matchQueue[*RecvBuffer]{}, lateAcks{}
	r.unexpected.clear()
	for posted := range r.posted.all() {
		b := posted.value
		b.size, b.pieces, b.seen, b.claimed = 0, 0, pieceSet{}, pieceSet{}
		if b.isGranted {
			r.toGrant.add(b.key, b)
		}
	}
	return &wire.Resume{Received: r.window.received, Released: r.window.released, Receives: r.receives()}
}

func (r *Receiver) receives() (receives wire.Receives) {
	for posted := range r.posted.all() {
		receives.Unfinished = append(receives.Unfinished, posted.key)
	}
	if r.placed {
		receives.Next = new(r.sequences.peek(r.streamTag))
	}
	return receives
}

// Pause ignores grants until Rewind, as they name paths that are being given up.
func (s *Sender) Pause() { s.state = max(s.state, paused) }

// Rewind returns every send that has not landed to where it began. Every piece
// must have been retired.
func (s *Sender) Rewind(resume *wire.Resume) error {
	if err := s.unacked.acknowledge(resume.Received, resume.Released); err != nil {
		return err
	}
	if err := s.confirmed.rewind(&resume.Receives); err != nil {
		return err
	}
	s.unacked.rewind()
	written, later := s.writing, s.waiting
	s.writing = matchQueue[*Send]{}
	s.waiting, s.grants, s.ready = matchQueue[*Send]{}, matchQueue[wire.Grant]{}, queue[wire.DataMsg]{}
	s.cutting, s.uncut, s.state = queue[*Send]{}, 0, sending
	var err error
	for w := range written.all() {
		switch r := w.value; {
		case hasArrived(r, &resume.Receives) && r.allCut:
			s.complete(r)
		case hasArrived(r, &resume.Receives):
			err = wire.ProtocolErrorf("it holds all of %v, which was not all sent", r.key)
			s.wait(r) // for Finish
		case s.streaming:
			s.write(r)
		default:
			r.wasGranted, r.streamed = !r.streamed, false
			s.wait(r)
		}
	}
	for w := range later.all() {
		s.waiting.push(w)
	}
	for w := range s.waiting.all() {
		if !s.streaming {
			s.sayReady(w.value)
		}
	}
	return cmp.Or(err, s.spendCredit())
}
