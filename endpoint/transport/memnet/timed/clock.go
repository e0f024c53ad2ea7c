// Package timed is links and connections that take simulated time. They carry no
// bytes, only counts. Nothing here has a lock, as one thread runs the clock.
package timed

import (
	"container/heap"
	"time"
)

// Clock runs events in the order of their times, and at one time in the order of their making.
type Clock struct {
	now    time.Duration
	serial uint64
	events eventHeap
}

// Now is the time since the clock began.
func (c *Clock) Now() time.Duration { return c.now }

// After has a later Step call do.
func (c *Clock) After(delay time.Duration, do func()) {
	c.serial++
	heap.Push(&c.events, &event{c.now + max(delay, 0), c.serial, do})
}

// Step runs the next event, and reports whether there was one.
func (c *Clock) Step() bool {
	if len(c.events) == 0 {
		return false
	}
	next := heap.Pop(&c.events).(*event)
	c.now = next.at
	next.do()
	return true
}

type event struct {
	at     time.Duration
	serial uint64
	do     func()
}

type eventHeap []*event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *eventHeap) Push(e any)   { *h = append(*h, e.(*event)) }

func (h eventHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].serial < h[j].serial
}

func (h *eventHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
