package flow

// A copied send is done before its receive is posted, and must outlive its sender.
// So the receiver does not leave it unread, but takes it into memory of its own. It
// acknowledges the send only on delivery, so the sender's budget bounds that memory.

import (
	"weft/endpoint/internal/mr"
	"weft/internal/wire"
)

// unexpected holds the copied sends that came by a path before their receives.
type unexpected struct {
	buffers matchQueue[*RecvBuffer]
	bytes   int
	free    []*RecvBuffer
}

func (u *unexpected) find(key wire.Key) *RecvBuffer {
	if i := u.buffers.find(key); i >= 0 {
		return u.buffers.at(i).value
	}
	return nil
}

func (u *unexpected) add(pool *mr.Pool, piece *wire.Piece) (*RecvBuffer, error) {
	size := int(piece.Total)
	if size > wire.MaxCopy || u.bytes+size > wire.CopyBudget || u.buffers.len() == MaxSends {
		return nil, wire.ProtocolErrorf("it sent more than it can have copied")
	}
	slot, err := pool.Take(size)
	if err != nil {
		return nil, err
	}
	if len(u.free) == 0 {
		u.free = append(u.free, &RecvBuffer{})
	}
	b := u.free[len(u.free)-1]
	*b = RecvBuffer{Data: slot.Space[:size], key: piece.Key, slot: slot}
	u.free, u.bytes = u.free[:len(u.free)-1], u.bytes+size
	u.buffers.add(b.key, b)
	return b, nil
}

func (u *unexpected) remove(b *RecvBuffer) {
	u.buffers.take(b.key)
	b.slot.Release()
	u.free, u.bytes = append(u.free, b), u.bytes-len(b.Data)
}

// clear follows a fence.
func (u *unexpected) clear() {
	for u.buffers.len() > 0 {
		u.remove(u.buffers.at(0).value)
	}
}

// deliverUnexpected fills b if all of its send has come early, and reports whether it has.
func (r *Receiver) deliverUnexpected(b *RecvBuffer) (found bool, err error) {
	early := r.unexpected.find(b.key)
	if early == nil || early.size == 0 {
		return false, nil
	}
	if len(early.Data) > len(b.Data) {
		return true, oversized(b.key, len(early.Data), len(b.Data))
	}
	r.unlist(b)
	r.ackLate(early.key, early.size)
	err = b.fill(early.Data)
	r.unexpected.remove(early)
	return true, err
}

// HandleLeftover takes the next part of a copied send from a sender that closes. It
// is delivered only after Finish, as a path may still be filling the same receive.
func (r *Receiver) HandleLeftover(piece *wire.Piece, data []byte) error {
	have := r.leftovers[piece.Key]
	r.leftoverBytes += len(data)
	if len(have.data)+len(data) > int(piece.Total) || piece.Total > wire.MaxCopy || r.leftoverBytes > wire.CopyBudget || len(r.leftovers) > MaxSends {
		return wire.ProtocolErrorf("it left more behind than it can have copied")
	}
	if r.leftovers == nil {
		r.leftovers = map[wire.Key]leftover{}
	}
	r.leftovers[piece.Key] = leftover{append(have.data, data...), int(piece.Total)}
	return nil
}

// leftover is a copied send that came by the control channel.
type leftover struct {
	data  []byte
	total int
}

// deliverLast fills b once no path is left, if its send has come whole.
func (r *Receiver) deliverLast(b *RecvBuffer) error {
	left, isLeft := r.leftovers[b.key]
	delete(r.leftovers, b.key)
	if found, err := r.deliverUnexpected(b); found || !isLeft || len(left.data) < left.total {
		return err
	}
	return b.fill(left.data)
}
