package flow

// A streamed send may be done as soon as the back end has taken all of it, as on a
// plain socket, if the sender then keeps a copy for a rewind. That spares a short
// send its prompt acknowledgement, and lets more be in flight than NCCL's eight.
// The copy is made after the send, so it delays no byte.

import (
	"go.uber.org/atomic"

	"weft/internal/wire"
)

// alwaysCopy is the size up to which a copy costs less than an acknowledgement.
const alwaysCopy = 64 << 10

// Budget counts the bytes that all comms have set aside for one peer.
type Budget struct{ used atomic.Int64 }

func (b *Budget) take(size int) bool {
	fits := b.used.Add(int64(size)) <= wire.CopyBudget
	if !fits {
		b.give(size)
	}
	return fits
}

func (b *Budget) give(size int) { b.used.Sub(int64(size)) }

// copies is a sender's account of the large sends that have room for a copy.
type copies struct {
	// limit is the size up to which NCCL's window would not fill the link.
	limit        int
	count, bytes int
	free         []*Send
	outrun       bool
}

// SetLinkSize takes the bytes that the link carries in one round trip.
func (s *Sender) SetLinkSize(bytes int) {
	const inFlight = 4 // of NCCL's eight, as the others are being filled
	s.copies.limit = min(bytes/inFlight, wire.MaxCopy)
}

// OutrunCredit says whether small sends stream once their credit is spent.
func (s *Sender) OutrunCredit(may bool) { s.copies.outrun = may }

// mayOutrun is false for sends so short that their number runs out first. Without a
// copy, a send would wait longer for its acknowledgement than for credit.
func (s *Sender) mayOutrun(size int) bool {
	return s.copies.outrun && size*MaxSends > wire.Window && s.copies.count < MaxSends
}

// reserveCopy gives r a slot, if a copy is worth it and there is room.
func (s *Sender) reserveCopy(r *Send) {
	c, size := &s.copies, len(r.data)
	worthIt := size <= c.limit || size <= alwaysCopy && c.bytes+size <= wire.Window
	if !worthIt || c.count == MaxSends || !s.config.Budget.take(size) {
		return
	}
	var err error
	if r.slot, err = s.config.Pool.Take(size); err != nil { // the send can do without
		s.config.Budget.give(size)
		return
	}
	c.count, c.bytes = c.count+1, c.bytes+size
}

// replaceByCopy completes r, whose pieces have all left. A send of weft's own takes its place.
func (s *Sender) replaceByCopy(r *Send) {
	c := &s.copies
	if len(c.free) == 0 {
		c.free = append(c.free, &Send{isCopy: true})
	}
	copied := c.free[len(c.free)-1]
	c.free = c.free[:len(c.free)-1]
	copied.progress, copied.slot, r.slot = r.progress, r.slot, nil
	copied.buffer, copied.data = nil, copied.slot.Space[:copy(copied.slot.Space, r.data)]
	s.writing.at(s.writing.find(r.key)).value = copied
	s.complete(r)
}

// release frees the slot of a send that has arrived, or never will.
func (s *Sender) release(r *Send) {
	if r.slot == nil {
		return
	}
	c, size := &s.copies, len(r.data)
	r.slot.Release()
	s.config.Budget.give(size)
	if r.slot, c.count, c.bytes = nil, c.count-1, c.bytes-size; r.isCopy {
		c.free = append(c.free, r)
	}
}
