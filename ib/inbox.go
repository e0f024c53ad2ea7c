package ib

// Every message and every piece uses up one receive slot. With none left the
// peer's NIC is told to try again shortly, so nothing is ever overrun.

import (
	"slices"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/wire"
)

const (
	// inboxBytes is what a lane pins for its shared slots.
	inboxBytes = 1 << 20
	// ownSlots is a pair's allowance on a device without shared receive queues.
	ownSlots = 64

	// firstSlotID is above the ID of every request.
	firstSlotID verbs.WorkID = 1 << 32
)

// inbox is a receive queue and its slots.
type inbox struct {
	queue    verbs.ReceiveQueue
	slots    verbs.Slots
	unposted []uint16
}

func (l *lane) newInbox(slots int) (*inbox, error) {
	size := l.rail.info.MaxMessage
	b, err := l.mapBuffer(slots * size)
	if err != nil {
		return nil, err
	}
	return &inbox{slots: verbs.Slots{Memory: b.memory, Key: b.region.keys.LocalKey, Size: size, FirstID: firstSlotID}}, nil
}

func (l *lane) openSharedInbox() (err error) {
	slots := min(inboxBytes/l.rail.info.MaxMessage, l.rail.device.Limits.SharedReceives, l.entries/2)
	if l.shared, err = l.newInbox(slots); err != nil {
		return err
	}
	l.claimed += slots
	if l.shared.queue, err = l.rail.device.NewSharedQueue(slots); err == nil {
		err = l.shared.postAll()
	}
	if err != nil {
		return explainLockLimit(err, queueBytes)
	}
	return nil
}

// attachInbox lets a new pair receive. The lane is unlocked.
func (l *lane) attachInbox(p *pair) (err error) {
	if l.shared != nil {
		l.locked(func() { p.inbox = l.shared })
		return nil
	}
	var box *inbox
	l.locked(func() {
		if last := len(l.spare) - 1; last >= 0 {
			box, l.spare = l.spare[last], l.spare[:last]
		}
	})
	if box == nil {
		if box, err = l.newInbox(ownSlots); err != nil {
			return err
		}
	}
	l.locked(func() {
		p.inbox, box.queue = box, p.raw.Receives()
		err = box.postAll()
	})
	return err
}

// claimInbox reserves the entries for a new pair's own slots. Half of the queue is for requests.
func (l *lane) claimInbox() (err error) {
	l.locked(func() {
		switch {
		case l.shared != nil:
		case (l.inboxes+1)*ownSlots > l.entries/2:
			err = transport.ErrLaneFull
		default:
			l.inboxes, l.claimed = l.inboxes+1, l.claimed+ownSlots
		}
	})
	return err
}

func (l *lane) releaseInbox() {
	if l.shared == nil {
		l.inboxes, l.claimed = l.inboxes-1, l.claimed-ownSlots
	}
}

// detachInbox keeps a closed pair's own slots for the next pair, if the NIC has
// released them.
func (l *lane) detachInbox(p *pair, destroyed bool) {
	if p.inbox == nil || p.inbox == l.shared {
		return
	}
	l.emptied = slices.DeleteFunc(l.emptied, func(box *inbox) bool { return box == p.inbox })
	if destroyed {
		l.spare = append(l.spare, p.inbox)
	}
}

func (b *inbox) postAll() error {
	b.unposted = b.unposted[:0]
	for slot := range len(b.slots.Memory) / b.slots.Size {
		b.unposted = append(b.unposted, uint16(slot))
	}
	return b.post()
}

func (b *inbox) post() error {
	numbers := b.unposted
	b.unposted = b.unposted[:0]
	return b.queue.Post(&b.slots, numbers)
}

func (l *lane) refill() error {
	for _, box := range l.emptied {
		if err := box.post(); err != nil {
			return err
		}
	}
	l.emptied = l.emptied[:0]
	return nil
}

// receive takes back a slot, whatever became of the pair that used it.
func (l *lane) receive(p *pair, c *verbs.Completion) {
	box, slot := l.shared, int(c.ID-firstSlotID)
	if box == nil {
		// A failed pair would only flush its own slots again.
		if p == nil || p.ended {
			return
		}
		box = p.inbox
	}
	if box == l.shared || c.Status == verbs.Success {
		if len(box.unposted) == 0 {
			l.emptied = append(l.emptied, box)
		}
		box.unposted = append(box.unposted, uint16(slot))
	}
	switch {
	case p == nil || p.ended:
	case c.Status != verbs.Success:
		p.fail(p.explain(c, false))
	case c.IsWrite:
		piece, head := unpackImmediate(c.Immediate)
		l.emit(transport.Event{Kind: transport.Landed, Path: p.id, Piece: piece, Length: head + int(c.Length)})
	default:
		l.emit(transport.Event{Kind: transport.Received, Path: p.id, Message: box.slots.Memory[slot*box.slots.Size:][:c.Length]})
	}
}

// packImmediate makes the immediate of a piece's last write. Its head is what
// went before in a plain write, which the receiver has no completion for.
//
//	bits 31-16 head, in units of wire.PieceAlignment | 15-0 piece
func packImmediate(piece wire.PieceID, head int) uint32 {
	return uint32(head/wire.PieceAlignment)<<16 | uint32(piece)
}

const _ = uint16((wire.MaxPiece - 1) / wire.PieceAlignment) // the longest head fits

func unpackImmediate(immediate uint32) (piece wire.PieceID, head int) {
	return wire.PieceID(immediate), int(immediate>>16) * wire.PieceAlignment
}
