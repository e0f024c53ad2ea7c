// Package handles gives Go objects the integer names that C may keep.
package handles

import (
	"sync"

	"go.uber.org/atomic"

	"weft/internal/fault"
)

const (
	chunkBits = 10
	indexBits = 22

	// Capacity is the most objects that one table holds at a time.
	Capacity = 1 << indexBits
	// Bits is the width of an ID, which leaves the rest of a pointer to its user.
	Bits = 44
)

// ID names an object of type T. It is never zero, and a removed one stays
// invalid until its slot has been reused four million times.
type ID[T any] uint64

type entry[T any] struct {
	id    ID[T]
	value *T
}

type chunk[T any] [1 << chunkBits]atomic.Pointer[entry[T]]

// Table maps IDs to objects. Get takes no lock. The zero value is empty.
type Table[T any] struct {
	chunks [Capacity >> chunkBits]atomic.Pointer[chunk[T]]

	mu      sync.Mutex
	used    int
	removed []ID[T]
}

// Add names value.
func (t *Table[T]) Add(value *T) (ID[T], error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var id ID[T]
	if last := len(t.removed) - 1; last >= 0 {
		id, t.removed = t.removed[last], t.removed[:last]
	} else {
		if t.used == Capacity {
			return 0, fault.Usage.Errorf("%d objects of one kind are open, which is weft's limit", Capacity)
		}
		id = ID[T](t.used)
		t.used++
		if t.slot(id) == nil {
			t.chunks[id>>chunkBits].Store(new(chunk[T]))
		}
	}
	if id += Capacity; id >= 1<<Bits {
		id = id%Capacity + Capacity
	}
	t.slot(id).Store(&entry[T]{id, value})
	return id, nil
}

// Len returns how many objects have names.
func (t *Table[T]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.used - len(t.removed)
}

// Get returns the object named id, or nil.
func (t *Table[T]) Get(id ID[T]) *T {
	if slot := t.slot(id); slot != nil {
		if e := slot.Load(); e != nil && e.id == id {
			return e.value
		}
	}
	return nil
}

// Remove forgets id and returns what it named, or nil.
func (t *Table[T]) Remove(id ID[T]) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	value := t.Get(id)
	if value != nil {
		t.slot(id).Store(nil)
		t.removed = append(t.removed, id)
	}
	return value
}

func (t *Table[T]) slot(id ID[T]) *atomic.Pointer[entry[T]] {
	c := t.chunks[id%Capacity>>chunkBits].Load()
	if c == nil {
		return nil
	}
	return &c[id%(1<<chunkBits)]
}
