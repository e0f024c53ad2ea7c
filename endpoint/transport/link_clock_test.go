package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPathsThatOverlapAreBusyOnce(t *testing.T) {
	// The word's time wraps after 78 hours.
	for _, start := range []time.Duration{0, 1<<48 - 3*time.Second, 1000 * time.Hour} {
		var clock LinkClock
		var last LinkReading
		at := func(seconds int) time.Duration { return start + time.Duration(seconds)*time.Second }
		since := func(seconds int) [2]int {
			busy, bytes := clock.Since(&last, at(seconds))
			return [2]int{int(busy.Milliseconds()), bytes}
		}
		clock.Begin(at(1))
		clock.Begin(at(2))
		clock.Deliver(10)
		clock.End(at(4))
		assert.Equal(t, [2]int{3000, 10}, since(4))
		clock.Deliver(5)
		assert.Equal(t, [2]int{0, 5}, since(3), "from a thread that was held up")
		clock.End(at(5))
		assert.Equal(t, [2]int{1000, 0}, since(9))
		clock.Begin(at(10))
		assert.Equal(t, [2]int{2000, 0}, since(12))
	}
}
