package route

import (
	"fmt"
	"time"

	"go.uber.org/atomic"
)

// roundTripsOfPatience is how many measured round trips every limit is longer by.
const roundTripsOfPatience = 4

// believable bounds a measured round trip, which may include a stop of the peer.
func (c *Config) believable(roundTrip time.Duration) time.Duration {
	return min(roundTrip, c.OutageTimeout/(2*roundTripsOfPatience))
}

// Purpose says what a path is for.
type Purpose uint8

// The purposes.
const (
	Primary Purpose = iota // carries the comm's messages
	Bulk                   // carries pieces and their acknowledgements
	Probe                  // only shows whether its route works
)

// Path is a path as its Router times it. Its exported fields never change.
type Path struct {
	Route   Route
	Purpose Purpose
	// Timeout is how long it may take to come up on a short link, once the receiver has answered.
	Timeout time.Duration

	dialedAt time.Time
	// settled tells other comms that a probe has ended.
	settled       atomic.Bool
	waited, extra time.Duration

	heard   bool          // since the last Listen
	silence time.Duration // since it was probed
	// metered says that the kernel shows the path's progress, and gave this round trip.
	metered   bool
	roundTrip time.Duration
}

func newPath(on Route, purpose Purpose, timeout time.Duration, now time.Time) *Path {
	return &Path{Route: on, Purpose: purpose, Timeout: timeout, dialedAt: now}
}

// isUnderWay may be asked by any comm. The probe's own may wait for a stopped process.
func (p *Path) isUnderWay(now time.Time) bool {
	return !p.settled.Load() && now.Sub(p.dialedAt) < 2*p.Timeout
}

// Answered takes the receiver's answer to a dial. The time that this took shows how far
// away the receiver is, and how busy.
func (r *Router) Answered(h *Health, now time.Time, p *Path) {
	p.extra = roundTripsOfPatience * r.config.believable(max(now.Sub(p.dialedAt), h.peek(p.Route.ID).roundTrip))
}

// AgeDial times a path that the receiver has answered. It returns an error once
// the time is up.
func (r *Router) AgeDial(p *Path, elapsed time.Duration) error {
	// A receiver that stops after its answer must cost the route nothing. Most dials are over before a ping.
	if p.Purpose == Primary && p.waited > 0 && r.config.Failover && !r.pinger.wait(elapsed) {
		return nil
	}
	if p.waited >= p.Timeout+p.extra.Truncate(elapsed) || p.waited >= p.Timeout && p.Purpose == Primary && r.outage.expired() {
		return fmt.Errorf("no answer in %v", p.waited)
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
