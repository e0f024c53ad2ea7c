package flow

// Each end closes in two steps. Close gives what to tell the peer. Finish follows
// the fence of every path.

import (
	"slices"

	"weft/internal/wire"
)

// Close starts no more transfers. It returns the small messages that are not
// acknowledged, which NCCL takes for sent.
func (s *Sender) Close() (unacked [][]byte) {
	s.state = closed
	for kept := range s.unacked.kept.all() {
		unacked = append(unacked, slices.Clone(kept.value.message))
	}
	return unacked
}

// Finish completes the sends that the receiver's Close, if any came, shows to have
// arrived. It drops the others.
func (s *Sender) Finish(receivers *wire.Close) {
	for s.writing.len() > 0 {
		r := s.writing.pop().value
		if receivers != nil && r.cut == len(r.data) && !slices.Contains(receivers.Unfinished, r.key) {
			r.complete()
		}
	}
	s.state, s.waiting, s.starved, s.cutting, s.uncut = closed, matchQueue[*Send]{}, 0, queue[*Send]{}, 0
	s.unacked.discard()
}

// Close grants no more. It lists the unfilled buffers, and reports whether the
// sender may need that list to complete a write.
func (r *Receiver) Close() (unfinished []wire.Key, needed bool) {
	r.state = max(r.state, closing)
	return r.unfinished(), r.sawLarge
}

// Finish drops the unfilled buffers. Parked messages can still be received.
func (r *Receiver) Finish() {
	r.state = sealed
	for r.posted.len() > 0 {
		r.unlist(r.posted.at(0).value)
	}
}

// DropParked frees the messages that nobody asked for.
func (r *Receiver) DropParked() {
	for r.parked.len() > 0 {
		r.parked.pop().value.slot.Release()
	}
}
