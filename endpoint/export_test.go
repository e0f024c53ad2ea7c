package endpoint

import "time"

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
		for _, lane := range r.lanes.Lanes() {
			steps = append(steps, lane.Step)
		}
	}
	return steps
}

// FireTimers does the timed work that is due when the engine has run this long, and reports whether there was any.
func (e *Engine) FireTimers(running time.Duration) (fired bool) {
	for _, t := range e.timers {
		if running%lengths[t.period] == 0 {
			fired = fired || len(t.armed) > 0
			t.fire()
		}
	}
	return fired
}

// PrimaryLane returns the number of the lane that carries the comm's messages.
func (c *comm) PrimaryLane() int { return c.primary.laneNumber }

// PolledLanes counts the lanes that each call to Test polls.
func (c *comm) PolledLanes() int { return c.lanes.Len() }

// HasTimedWork reports whether any comm waits for a timer.
func (e *Engine) HasTimedWork() bool { return len(e.timers[fast].armed)+len(e.timers[slow].armed) > 0 }
