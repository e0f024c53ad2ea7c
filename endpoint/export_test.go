package endpoint

import (
	"maps"
	"slices"
	"time"
)

// Tick is the step of a simulation's clock.
const Tick = 5 * time.Millisecond

// Simulated returns the config of an engine that starts no thread.
func Simulated(c Config, clock func() time.Time) Config {
	c.clock = clock
	return c
}

// Steppers returns, for each open lane, what its thread would do once.
func (e *Engine) Steppers() (steps []func() bool) {
	for _, r := range e.rails {
		for _, number := range slices.Sorted(maps.Keys(r.lanes)) {
			steps = append(steps, r.lanes[number].lockedStep)
		}
	}
	return steps
}

// Housekeep does the timed work that is due when the engine has run this long.
func (e *Engine) Housekeep(running time.Duration) {
	for at := range paces {
		if running%periods[at] == 0 {
			for _, c := range e.housekeepers[at].exchange(nil) {
				c.tend(at)
			}
		}
	}
}

// PrimaryLane returns the number of the lane that carries the comm's messages.
func (c *comm) PrimaryLane() int {
	for number, l := range c.primary.lane.rail.lanes {
		if l == c.primary.lane {
			return number
		}
	}
	return -1
}
