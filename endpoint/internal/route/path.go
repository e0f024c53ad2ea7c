package route

import (
	"fmt"
	"time"
)

// Purpose says what a path is for.
type Purpose uint8

// The purposes.
const (
	Primary Purpose = iota // carries the comm's messages
	Bulk                   // carries pieces and their acknowledgements
	Probe                  // only shows that a failed route works again
)

// Path is a path as its Router times it. Its exported fields never change.
type Path struct {
	Route   Route
	Purpose Purpose
	// Timeout is how long it may take to come up, once the receiver has answered.
	Timeout time.Duration

	dialedAt time.Time
	waited   time.Duration
	heard    bool          // since the last Listen
	silence  time.Duration // since it was probed
}

func newPath(on Route, purpose Purpose, timeout time.Duration, now time.Time) *Path {
	return &Path{Route: on, Purpose: purpose, Timeout: timeout, dialedAt: now}
}

// AgeDial times a path that the receiver has answered. It returns an error once
// the time is up.
func (r *Router) AgeDial(p *Path, elapsed time.Duration) error {
	if p.waited >= p.Timeout {
		return fmt.Errorf("no answer in %v", p.Timeout)
	}
	if p.waited += elapsed; p.Purpose == Primary {
		r.outage.charge(elapsed)
	}
	return nil
}

// ChargeDial takes a path that the comm waited for in vain, and that AgeDial has
// not counted against the outage.
func (r *Router) ChargeDial(p *Path, now time.Time) {
	r.outage.charge(min(now.Sub(p.dialedAt), p.Timeout))
}
