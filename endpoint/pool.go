package endpoint

import (
	"errors"
	"math/bits"

	"go.uber.org/atomic"

	"weft/internal/hostmem"
)

const (
	// Slots come in powers of two up to wire.MaxSmall, plus a cache line for
	// the header.
	smallestSlotBits = 8
	slotClasses      = 9
	slotSlack        = 64

	// Slabs are small because registered ones count against the lock limit.
	slabSize     = 64 << 10
	slotsPerSlab = 4 // at least
)

// slot holds one message outside Go's heap.
type slot struct {
	pool    *pool
	class   int
	slab    *registration
	space   []byte
	message []byte // the part of space in use
	holders atomic.Int32
}

// pool lends slots to all the comms of a rail. It grows to what they hold at
// once, which their credit bounds.
type pool struct {
	engine *Engine
	mu     briefMutex
	free   [slotClasses][]*slot
	slabs  [][]byte
}

// take returns a slot with room for size bytes, and one holder.
func (p *pool) take(size int) (*slot, error) {
	class := bits.Len(uint(max(size-slotSlack-1, 0)) >> smallestSlotBits)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free[class]) == 0 {
		if err := p.grow(class); err != nil {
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

func (p *pool) grow(class int) error {
	size := 1<<(smallestSlotBits+class) + slotSlack
	count := max(slabSize/size, slotsPerSlab)
	memory, err := hostmem.Map(count * size)
	if err != nil {
		return err
	}
	p.slabs = append(p.slabs, memory)
	slab := p.engine.newRegistration(Memory{Bytes: memory})
	for i := range count {
		p.free[class] = append(p.free[class], &slot{pool: p, class: class, slab: slab, space: memory[i*size:][:size:size]})
	}
	return nil
}

func (p *pool) close() (err error) {
	for _, slab := range p.slabs {
		err = errors.Join(err, hostmem.Unmap(slab))
	}
	return err
}

func (s *slot) hold() *slot {
	s.holders.Inc()
	return s
}

func (s *slot) release() {
	if s.holders.Dec() == 0 {
		s.pool.mu.Lock()
		s.pool.free[s.class] = append(s.pool.free[s.class], s)
		s.pool.mu.Unlock()
	}
}
