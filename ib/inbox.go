package ib

// Every message and every piece uses up one receive slot. Each path brings its lane the
// slots for what NCCL can have in flight, so a sender need not wait for this end's CPU.
// With none left the peer's NIC is told to try again shortly, so nothing is ever overrun.

import (
	"slices"
	"sync"

	"weft/endpoint/transport"
	"weft/ib/verbs"
)

const (
	// sharedBytes is how much a lane pins at a time for its shared slots.
	sharedBytes = 1 << 20
	// A sender gets a grant for each of NCCL's 8 steps. A receiver may get several pieces for one.
	sendersSlots, receiversSlots = 8, 16
	// ownSlots is a pair's allowance on a device without shared receive queues.
	ownSlots = 64
	// refillBatch is how many slots are worth a call into the library.
	refillBatch = 8

	// firstSlotID is above the ID of every request but those of fast paths.
	firstSlotID verbs.WorkID = 1 << 32
)

// inbox is some slots, and the receive queue that they are for.
type inbox struct {
	queue    verbs.ReceiveQueue
	slots    verbs.Slots
	unposted []uint16
	refillAt int // a count of unposted slots
}

// sharedInbox is a shared receive queue, whose slots grow with the lane's paths.
type sharedInbox struct {
	queue verbs.ReceiveQueue
	// The queue has room for depth slots, which come in parts of partSlots.
	depth, partSlots int
	growing          sync.Mutex // taken before the lane's lock
	parts            []*inbox   // added to under both
}

// newInbox wants the lane unlocked.
func (l *lane) newInbox(slots int, firstID verbs.WorkID) (*inbox, error) {
	size := l.rail.info.MaxMessage
	b, err := l.mapBuffer(slots * size)
	if err != nil {
		return nil, err
	}
	return &inbox{
		slots:    verbs.Slots{Memory: b.memory, Key: b.region.keys.LocalKey, Size: size, FirstID: firstID},
		refillAt: min(refillBatch, slots/refillBatch+1),
	}, nil
}

// mostSlots leaves half of the completion queue to requests.
func (l *lane) mostSlots() int {
	if l.shared != nil {
		return l.shared.depth
	}
	return l.entries / 2
}

func (l *lane) openSharedInbox() (err error) {
	depth := min(l.rail.device.Limits.SharedReceives, l.mostSlots())
	l.shared = &sharedInbox{depth: depth, partSlots: min(sharedBytes/l.rail.info.MaxMessage, depth)}
	l.claimed += depth
	if l.shared.queue, err = l.rail.device.NewSharedQueue(depth); err != nil {
		return explainLockLimit(err, queueBytes)
	}
	return l.growSharedInbox()
}

// growSharedInbox adds a part, if more slots are promised than there are. The lane is unlocked.
func (l *lane) growSharedInbox() error {
	s := l.shared
	s.growing.Lock()
	defer s.growing.Unlock()
	have, enough := len(s.parts)*s.partSlots, false
	if l.locked(func() { enough = have > 0 && have >= min(l.promised, s.depth) }); enough {
		return nil
	}
	slots := min(s.partSlots, s.depth-have)
	box, err := l.newInbox(slots, firstSlotID+verbs.WorkID(have))
	if err != nil {
		return err
	}
	l.locked(func() {
		box.queue, s.parts = s.queue, append(s.parts, box)
		err = box.postAll()
	})
	return err
}

// attachInbox lets a new pair receive. The lane is unlocked.
func (l *lane) attachInbox(p *pair) (err error) {
	if l.shared != nil {
		lastSlot := l.rail.lastSlots.watch(p.raw.Number, p.id)
		l.locked(func() { p.lastSlot = lastSlot })
		_ = l.growSharedInbox() // as at the limit of locked memory; the paths then share what there is
		return nil
	}
	var box *inbox
	l.locked(func() {
		if last := len(l.spare) - 1; last >= 0 {
			box, l.spare = l.spare[last], l.spare[:last]
		}
	})
	if box == nil {
		if box, err = l.newInbox(ownSlots, firstSlotID); err != nil {
			return err
		}
	}
	l.locked(func() {
		p.inbox, box.queue = box, p.raw.Receives()
		err = box.postAll()
	})
	return err
}

// allowance returns a path's slots, and how many entries of the completion queue they claim.
// Those of a shared queue are claimed from the start.
func (l *lane) allowance(sends bool) (slots, entries int) {
	switch {
	case l.shared == nil:
		return ownSlots, ownSlots
	case sends:
		return sendersSlots, 0
	}
	return receiversSlots, 0
}

// claimSlots promises a new path its slots. The lane is unlocked.
func (l *lane) claimSlots(sends bool) (err error) {
	slots, entries := l.allowance(sends)
	l.locked(func() {
		if l.promised > 0 && l.promised+slots > l.mostSlots() {
			err = transport.ErrLaneFull
		} else {
			l.promised, l.claimed = l.promised+slots, l.claimed+entries
		}
	})
	return err
}

func (l *lane) releaseSlots(sends bool) {
	slots, entries := l.allowance(sends)
	l.locked(func() { l.promised, l.claimed = l.promised-slots, l.claimed-entries })
}

// detachInbox keeps a closed pair's own slots for the next pair, if the NIC has
// released them.
func (l *lane) detachInbox(p *pair, destroyed bool) {
	if p.inbox == nil {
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

// receive takes back a shared slot, whatever became of the pair that used it.
func (l *lane) receive(p *pair, c *verbs.Completion) {
	var box *inbox
	if l.shared != nil {
		box = l.shared.parts[int(c.ID-firstSlotID)/l.shared.partSlots]
	} else if p != nil && !p.ended && c.Status == verbs.Success { // a failed pair would only flush its own again
		box = p.inbox
	}
	if box != nil {
		if box.unposted = append(box.unposted, uint16(c.ID-box.slots.FirstID)); len(box.unposted) == box.refillAt {
			l.emptied = append(l.emptied, box)
		}
	}
	switch {
	case p == nil:
	case c.Status != verbs.Success:
		if !p.ended {
			p.fail(p.explain(c, false))
		}
	case c.IsWrite:
		piece, length := unpackImmediate(c.Immediate, int(c.Length))
		l.emit(transport.Event{Kind: transport.Landed, Path: p.id, Piece: piece, Length: length})
	case !p.ended:
		p.worked = true
		message := box.slots.Memory[int(c.ID-box.slots.FirstID)*box.slots.Size:][:c.Length]
		l.emit(transport.Event{Kind: transport.Received, Path: p.id, Message: message})
	}
}
