package poll

import (
	"fmt"
	"time"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

// maxOperations is the most that one path has posted at a time. An OpID holds
// the entry's index in its low byte, and a serial number above.
const maxOperations = 256

// Ledger enters each of a path's operations once and retires it once. T is what
// an operation holds until then. The zero value is empty.
type Ledger[T any] struct {
	entries []entry[T] // free ones have id zero
	free    []uint8
	serial  transport.OpID
	// retired remembers the last few, to name a completion that comes twice.
	retired [16]label
}

type label struct {
	id  transport.OpID
	key wire.Key
}

type entry[T any] struct {
	label
	bytes int
	age   time.Duration
	held  T
}

// Len counts the open entries.
func (l *Ledger[T]) Len() int { return len(l.entries) - len(l.free) }

// Full reports whether Enter must wait for a Retire.
func (l *Ledger[T]) Full() bool { return l.Len() == maxOperations }

// Enter opens an entry. The key and the size only serve messages.
func (l *Ledger[T]) Enter(held T, key wire.Key, bytes int) transport.OpID {
	index := len(l.entries)
	if last := len(l.free) - 1; last >= 0 {
		index, l.free = int(l.free[last]), l.free[:last]
	} else {
		l.entries = append(l.entries, entry[T]{})
	}
	if l.serial += maxOperations; l.serial == 0 {
		l.serial = maxOperations
	}
	e := &l.entries[index]
	e.id, e.key, e.bytes, e.age, e.held = l.serial+transport.OpID(index), key, bytes, 0, held
	return e.id
}

// Retire closes an entry. It refuses an id that is unknown, or was retired before.
func (l *Ledger[T]) Retire(id transport.OpID) (held T, known bool) {
	index := int(id % maxOperations)
	if id == 0 || index >= len(l.entries) || l.entries[index].id != id {
		return held, false
	}
	e := &l.entries[index]
	*l.retirement(id) = e.label
	e.id, e.held, held = 0, held, e.held
	l.free = append(l.free, uint8(index))
	return held, true
}

// RetireAll follows a fence, after which no completion will come.
func (l *Ledger[T]) RetireAll(release func(T)) {
	for i := range l.entries {
		if held, open := l.Retire(l.entries[i].id); open {
			release(held)
		}
	}
}

func (l *Ledger[T]) retirement(id transport.OpID) *label {
	return &l.retired[int(id/maxOperations)%len(l.retired)]
}

// Name says what is known of an operation that is not open.
func (l *Ledger[T]) Name(id transport.OpID) string {
	if last := l.retirement(id); last.id == id && id != 0 {
		return fmt.Sprintf("operation %#x, for %v", id, last.key)
	}
	return fmt.Sprintf("operation %#x", id)
}

// Age adds elapsed to the age of the oldest entry, and reports whether that took
// it to the limit.
func (l *Ledger[T]) Age(elapsed, limit time.Duration) (held T, overdue bool) {
	oldest, _ := l.oldest()
	if oldest == nil {
		return held, false
	}
	oldest.age += elapsed
	return oldest.held, oldest.age >= limit && oldest.age-elapsed < limit
}

// String says what is outstanding.
func (l *Ledger[T]) String() string {
	oldest, bytes := l.oldest()
	if oldest == nil {
		return "0 bytes outstanding on that path"
	}
	return fmt.Sprintf("%d bytes outstanding in %d operations, the oldest for %v", bytes, l.Len(), oldest.key)
}

// oldest returns the entry that has waited longest, and the bytes of all.
func (l *Ledger[T]) oldest() (oldest *entry[T], bytes int) {
	for i := range l.entries {
		if e := &l.entries[i]; e.id != 0 {
			bytes += e.bytes
			if oldest == nil || wire.Before(uint32(e.id), uint32(oldest.id)) {
				oldest = e
			}
		}
	}
	return oldest, bytes
}
