package ib

// A pair that is stopped may still complete a piece that it has acknowledged, or give
// back a shared slot that it had taken. The NIC says by an event when it is through.

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/ib/verbs"
)

// lastSlotTimeout is for drivers that never raise the event.
const lastSlotTimeout = 100 * time.Millisecond

// lastSlots passes those events from a rail's watcher to the pairs that close.
type lastSlots struct {
	// silent says that a wait has timed out, and no event has come since.
	silent atomic.Bool

	mu      sync.Mutex
	watched map[verbs.PairNumber]lastSlot
}

type lastSlot struct {
	owner transport.PathID // the number alone may belong to a newer pair by the time of its event
	taken chan struct{}
}

// watch returns a channel that is closed once the pair takes no more slots.
func (s *lastSlots) watch(number verbs.PairNumber, owner transport.PathID) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched == nil {
		s.watched = map[verbs.PairNumber]lastSlot{}
	}
	s.watched[number] = lastSlot{owner, make(chan struct{})}
	return s.watched[number].taken
}

func (s *lastSlots) handle(event verbs.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silent.Store(false)
	if slot, found := s.watched[event.Pair]; found && uint32(slot.owner) == event.Owner {
		close(slot.taken)
		delete(s.watched, event.Pair)
	}
}

func (s *lastSlots) forget(number verbs.PairNumber, taken <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched[number].taken == taken {
		delete(s.watched, number)
	}
}

func (s *lastSlots) await(taken, halted <-chan struct{}) {
	if s.silent.Load() {
		return
	}
	select {
	case <-taken:
	case <-halted:
	case <-time.After(lastSlotTimeout):
		s.silent.Store(true)
	}
}

// Drain implements transport.Drainer. Close has emptied the completion queue.
func (p *path) Drain() (landed []transport.Event) {
	for _, event := range p.lane.events[p.lane.delivered:] {
		if event.Kind == transport.Landed && event.Path == p.id {
			landed = append(landed, event)
		}
	}
	return landed
}
