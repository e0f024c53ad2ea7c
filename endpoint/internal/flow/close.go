package flow

// Each end closes in two steps. Close gives what to tell the peer. Finish follows
// the fence of every path.

import (
	"cmp"
	"slices"

	"weft/internal/wire"
)

// Close starts no more transfers. It returns messages for the control channel, with
// what NCCL takes for sent and the receiver has not acknowledged.
func (s *Sender) Close() (leftovers []wire.Message) {
	s.state = closed
	for kept := range s.unacked.kept.all() {
		leftovers = append(leftovers, wire.Message{Leftover: slices.Clone(kept.value.message)})
	}
	for _, sends := range s.unfinished() {
		for w := range sends.all() {
			piece := wire.Piece{Key: w.key, Total: uint32(len(w.value.data)), Size: wire.MaxSmall, Copied: true}
			for ; w.value.isCopy && int(piece.Index) < piece.Count(); piece.Index++ {
				leftovers = append(leftovers, wire.Message{Leftover: slices.Clone(piece.Of(w.value.data)), Piece: new(piece)})
			}
		}
	}
	return leftovers
}

// Finish completes the sends that the receiver's Close, if any came, shows to have
// arrived. It drops the others.
func (s *Sender) Finish(receivers *wire.Close) {
	for _, sends := range s.unfinished() {
		for sends.len() > 0 {
			r := sends.pop().value
			if sends == &s.writing && receivers != nil && r.allCut && hasArrived(r, &receivers.Receives) {
				s.complete(r)
			} else {
				s.release(r)
			}
		}
	}
	s.state, s.starved, s.cutting, s.uncut = closed, 0, queue[*Send]{}, 0
	s.confirmed = confirmed{}
	s.unacked.discard()
}

// Close grants no more. It says which sends have arrived, and reports whether the
// sender may need to know.
func (r *Receiver) Close() (receives wire.Receives, needed bool) {
	r.state = max(r.state, closing)
	return r.receives(), r.sawLarge
}

// Finish drops the buffers that no leftover fills. Parked messages and leftovers
// can still be received.
func (r *Receiver) Finish() (err error) {
	r.state = sealed
	for r.posted.len() > 0 {
		b := r.posted.at(0).value
		r.unlist(b)
		err = cmp.Or(err, r.deliverLast(b))
	}
	return err
}

// DropParked frees the messages that nobody asked for.
func (r *Receiver) DropParked() {
	r.unexpected.clear()
	for r.leftovers = nil; r.parked.len() > 0; {
		r.parked.pop().value.slot.Release()
	}
}
