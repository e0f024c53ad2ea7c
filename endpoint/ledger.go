package endpoint

import (
	"fmt"
	"time"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

// maxOperations is the most that one path has posted at a time. An OpID holds
// the entry's index in its low byte, and a serial number above.
const maxOperations = 256

// operation is one post to a back end.
type operation struct {
	id transport.OpID
	// A message lives in a slot; a piece belongs to a send.
	slot   *slot
	send   *send
	data   []byte
	target wire.Target
	notice wire.PieceID

	key wire.Key
	age time.Duration
}

// ledger enters each of a path's operations once and retires it once.
type ledger struct {
	entries []operation // free ones have id zero
	free    []uint8
	serial  transport.OpID
	pieces  int
	// retired remembers the last few, to name a completion that comes twice.
	retired [16]keyed[transport.OpID]
}

func (l *ledger) open() int { return len(l.entries) - len(l.free) }

func (l *ledger) full() bool { return l.open() == maxOperations }

func (l *ledger) enter(op *operation) {
	index := len(l.entries)
	if last := len(l.free) - 1; last >= 0 {
		index, l.free = int(l.free[last]), l.free[:last]
	} else {
		l.entries = append(l.entries, operation{})
	}
	if l.serial += maxOperations; l.serial == 0 {
		l.serial = maxOperations
	}
	op.id = l.serial + transport.OpID(index)
	l.entries[index] = *op
	if op.send != nil {
		l.pieces++
	}
}

// retire closes an entry and returns the send that it was a piece of, if any.
// It reports an id that is unknown, or was retired before.
func (l *ledger) retire(id transport.OpID) (piece *send, known bool) {
	index := int(id % maxOperations)
	if id == 0 || index >= len(l.entries) || l.entries[index].id != id {
		return nil, false
	}
	op := &l.entries[index]
	if piece = op.send; piece != nil {
		l.pieces--
	} else {
		op.slot.Release()
	}
	*l.retirement(id) = keyed[transport.OpID]{op.key, id}
	*op = operation{}
	l.free = append(l.free, uint8(index))
	return piece, true
}

func (l *ledger) retirement(id transport.OpID) *keyed[transport.OpID] {
	return &l.retired[int(id/maxOperations)%len(l.retired)]
}

// name says what is known of an operation that is not open.
func (l *ledger) name(id transport.OpID) string {
	if last := l.retirement(id); last.value == id && id != 0 {
		return fmt.Sprintf("operation %#x, for %v", id, last.key)
	}
	return fmt.Sprintf("operation %#x", id)
}

// oldest returns the entry that has waited longest, and the bytes of all.
func (l *ledger) oldest() (oldest *operation, bytes int) {
	for i := range l.entries {
		if op := &l.entries[i]; op.id != 0 {
			bytes += len(op.data)
			if oldest == nil || before(uint32(op.id), uint32(oldest.id)) {
				oldest = op
			}
		}
	}
	return oldest, bytes
}
