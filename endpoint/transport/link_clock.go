package transport

import (
	"sync/atomic"
	"time"
)

// LinkClock runs while any path has bytes in delivery on a link, and counts those that arrive.
// It has no lock, as fast paths use it too. Times count from some moment before the first call.
type LinkClock struct {
	// word holds the count of paths in its low bits. Above that are the nanoseconds
	// for which the clock has run, less the time of its last start while it runs.
	word  atomic.Uint64
	bytes atomic.Uint64
}

// LinkClockShift is where the time lies in the word.
const LinkClockShift = 16

// Begin counts a path that now has bytes in delivery.
func (c *LinkClock) Begin(now time.Duration) {
	for {
		if old := c.word.Load(); c.word.CompareAndSwap(old, old+1-ifIdle(old, now)) {
			return
		}
	}
}

// End counts a path that has none left.
func (c *LinkClock) End(now time.Duration) {
	for {
		if old := c.word.Load(); c.word.CompareAndSwap(old, old-1+ifIdle(old-1, now)) {
			return
		}
	}
}

func ifIdle(word uint64, now time.Duration) uint64 {
	if word%(1<<LinkClockShift) != 0 {
		return 0
	}
	return uint64(now) << LinkClockShift
}

// Deliver counts bytes that have arrived.
func (c *LinkClock) Deliver(bytes int) { c.bytes.Add(uint64(bytes)) }

// LinkReading is what a LinkClock has counted. The zero value precedes all use.
type LinkReading struct{ time, bytes uint64 }

// Since returns what has been added since last, and brings that up to date. The two may be a day apart.
func (c *LinkClock) Since(last *LinkReading, now time.Duration) (busy time.Duration, bytes int) {
	word, total := c.word.Load(), c.bytes.Load()
	ran := word&^(1<<LinkClockShift-1) + uint64(now)<<LinkClockShift - ifIdle(word, now)
	// Threads read the time before they take turns, so it may seem to go back.
	if busy = max(time.Duration(ran-last.time)>>LinkClockShift, 0); busy > 0 {
		last.time = ran
	}
	bytes, last.bytes = int(total-last.bytes), total
	return busy, bytes
}
