package flow

// Where the receiver places the pieces, a large send needs no grant. Its pieces
// leave at once, and a path stays unread until the receive of its next piece is
// posted. That is safe only while every path has its pieces in the order of the
// receives, which takes one tag. A second tag ends streaming for good.
//
// A streamed send may be copied and so be done at once. That spares a short one
// its prompt acknowledgement, and lets more be in flight than NCCL's eight.

import (
	"go.uber.org/atomic"

	"weft/internal/wire"
)

// alwaysCopy is the size up to which a copy costs less than an acknowledgement.
const alwaysCopy = 64 << 10

// Budget counts the bytes that all comms have copied for one peer.
type Budget struct{ used atomic.Int64 }

func (b *Budget) take(size int) bool {
	fits := b.used.Add(int64(size)) <= wire.CopyBudget
	if !fits {
		b.used.Sub(int64(size))
	}
	return fits
}

// copies is a sender's account of the large sends that it has copied.
type copies struct {
	// limit is the size up to which NCCL's window would not fill the link.
	limit        int
	count, bytes int
	free         []*Send
}

// SetLinkSize takes the bytes that the link carries in one round trip.
func (s *Sender) SetLinkSize(bytes int) {
	const inFlight = 4 // of NCCL's eight, as the others are being filled
	s.copies.limit = min(bytes/inFlight, wire.MaxCopy)
}

func (s *Sender) stream(r *Send) {
	if copied := s.copyOf(r); copied != nil {
		r.pending.Store(false)
		r = copied
	}
	r.streamed = true
	s.write(r)
}

// copyOf returns a send of weft's own in place of r, or nil.
func (s *Sender) copyOf(r *Send) *Send {
	c, size := &s.copies, len(r.data)
	worthIt := size <= c.limit || size <= alwaysCopy && c.bytes+size <= wire.Window
	if !worthIt || c.count == MaxSends || !s.config.Budget.take(size) {
		return nil
	}
	slot, err := s.config.Pool.Take(size)
	if err != nil { // the send can do without
		s.config.Budget.used.Sub(int64(size))
		return nil
	}
	if len(c.free) == 0 {
		c.free = append(c.free, &Send{})
	}
	copied := c.free[len(c.free)-1]
	c.free, c.count, c.bytes = c.free[:len(c.free)-1], c.count+1, c.bytes+size
	copied.start(r.key, nil, slot.Space[:copy(slot.Space, r.data)])
	copied.slot = slot
	return copied
}

// complete ends a send that has arrived, or a copy that never will.
func (s *Sender) complete(r *Send) {
	if r.slot == nil {
		r.pending.Store(false)
		return
	}
	c, size := &s.copies, len(r.data)
	r.slot.Release()
	s.config.Budget.used.Sub(int64(size))
	c.free, c.count, c.bytes = append(c.free, r), c.count-1, c.bytes-size
}

// stopStreaming has the pieces that are on their way taken back, as they may block others.
func (s *Sender) stopStreaming() {
	s.work |= StartTimer // for the small sends that wait
	if s.streaming = false; s.writing.len() > 0 && s.state == sending {
		s.work |= Reset
	}
}

// handlePaused takes the receiver's word that the receive of seq is not posted.
func (s *Sender) handlePaused(seq uint32) {
	for w := range s.writing.all() {
		if r := w.value; r.streamed && !wire.Before(r.key.Seq, seq) {
			r.unposted, r.stalled = true, 0
		}
	}
}

// hasArrived reports whether a send that was being written is in the receiver's hands.
func hasArrived(r *Send, receives *wire.Receives) bool {
	// A grant shows that the receive was posted. A streamed send has no such proof.
	return (!r.streamed || receives.WasPosted(r.key)) && !receives.IsUnfinished(r.key)
}
