package poll

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAWorkerSpinsThroughAGapOnlyAfterShortOnes(t *testing.T) {
	var s spinner
	spinsAfter := func(gaps ...time.Duration) bool {
		for _, gap := range gaps {
			s.worked(s.lastWork+gap, s.lastWork+gap+time.Microsecond)
		}
		assert.False(t, s.shouldSleep(s.lastWork+shortSpin))
		assert.True(t, s.shouldSleep(s.lastWork+longSpin+1))
		return !s.shouldSleep(s.lastWork + longSpin)
	}
	assert.True(t, spinsAfter(longSpin/2, longSpin/2))
	assert.True(t, spinsAfter(time.Second), "one long gap")
	assert.False(t, spinsAfter(0, 0, time.Second, 0, 0), "a second, with only the steps of one message between")
	assert.True(t, spinsAfter(longSpin/2))
}
