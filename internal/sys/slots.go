package sys

import (
	"errors"
	"math/bits"

	"go.uber.org/atomic"
)

const (
	// Slots come in powers of two up to 2 MiB, plus a cache line for a header.
	smallestSlotBits = 8
	slotClasses      = 14
	slotSlack        = 64

	// Slabs are small because registered ones count against the lock limit.
	slabSize = 64 << 10
)

// Slot holds one message outside Go's heap. R is a registration of memory.
type Slot[R any] struct {
	Space []byte
	// Slab is the registration of the slab that Space lies in.
	Slab R

	pool    *SlotPool[R]
	class   int
	holders atomic.Int32
}

// SlotPool lends slots to any thread. It grows to what is held at once.
type SlotPool[R any] struct {
	slotsPerSlab int
	register     func(slab []byte) (R, error)

	mu    SpinMutex
	free  [slotClasses][]*Slot[R]
	slabs [][]byte
}

// NewSlotPool returns a pool whose slabs hold at least slotsPerSlab slots, or one
// of over 64 KiB. It calls register for each new slab.
func NewSlotPool[R any](slotsPerSlab int, register func(slab []byte) (R, error)) *SlotPool[R] {
	return &SlotPool[R]{slotsPerSlab: slotsPerSlab, register: register}
}

// Take returns a slot with room for size bytes, and one holder.
func (p *SlotPool[R]) Take(size int) (*Slot[R], error) {
	class := bits.Len(uint(max(size-slotSlack-1, 0)) >> smallestSlotBits)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free[class]) == 0 {
		if err := p.growLocked(class); err != nil {
			return nil, err
		}
	}
	// The slot returned last is the likeliest to be in the cache.
	last := len(p.free[class]) - 1
	s := p.free[class][last]
	p.free[class] = p.free[class][:last]
	s.holders.Store(1)
	return s, nil
}

func (p *SlotPool[R]) growLocked(class int) error {
	size := 1<<(smallestSlotBits+class) + slotSlack
	count := max(slabSize/size, p.slotsPerSlab)
	if size > 2*slabSize {
		count = 1
	}
	memory, err := Map(count * size)
	if err != nil {
		return err
	}
	slab, err := p.register(memory)
	if err != nil {
		return errors.Join(err, Unmap(memory))
	}
	p.slabs = append(p.slabs, memory)
	for i := range count {
		p.free[class] = append(p.free[class], &Slot[R]{Space: memory[i*size:][:size:size], Slab: slab, pool: p, class: class})
	}
	return nil
}

// Close unmaps the slabs. See Unmap for what must be closed first.
func (p *SlotPool[R]) Close() (err error) {
	for _, slab := range p.slabs {
		err = errors.Join(err, Unmap(slab))
	}
	return err
}

// Hold adds a holder.
func (s *Slot[R]) Hold() *Slot[R] {
	s.holders.Inc()
	return s
}

// Release drops a holder. The last one returns the slot to its pool.
func (s *Slot[R]) Release() {
	if s.holders.Dec() == 0 {
		s.pool.mu.Lock()
		s.pool.free[s.class] = append(s.pool.free[s.class], s)
		s.pool.mu.Unlock()
	}
}
