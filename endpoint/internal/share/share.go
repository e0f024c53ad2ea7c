// Package share decides how much each route of a device carries.
//
// Paths take pieces as they have room, so routes of like speed need no rule. But
// messages finish in order, and only a few are under way. A piece that lingers on
// a slow route leaves the fast ones with nothing to send.
//
// So each comm measures what its routes deliver (gauge.go). A Judge takes the
// samples of all comms to one host, and limits a route that the others wait for
// (judge.go, limit.go). It also says when a route has become slow, and when it has
// recovered (verdict.go). Each comm keeps to the limits by a Quota (quota.go).
//
// Nothing here has a lock, a clock, a log or I/O.
package share

import "time"

// Full is the limit of a route that takes all it can. A lesser limit is a fraction
// of what such a route carries. One route at least is always Full.
const Full = 1.0

// Route is what all comms know of one route.
type Route struct {
	ratedMbps int
	limit     limit
	verdict   verdict
}

// NewRoute returns a route against which nothing is known. Zero is an unknown speed.
func NewRoute(ratedMbps int) *Route { return &Route{ratedMbps: ratedMbps, limit: limit{value: Full}} }

// Limit returns how much the route may carry.
func (r *Route) Limit() float64 { return r.limit.value }

// Slow reports whether the last Finding was that the route is slow.
func (r *Route) Slow() bool { return r.verdict.slow }

// ofRating returns a rate in bytes a second as a fraction of the route's rating, or zero if that is unknown.
func (r *Route) ofRating(rate float64) float64 {
	if r.ratedMbps <= 0 {
		return 0
	}
	return rate * 8 / 1e6 / float64(r.ratedMbps)
}

// Sample is what one comm has seen since its last sample.
type Sample struct {
	Routes []Reading // in the Judge's order
	// Messages counts the large sends that began. Unqueued counts those of them that found
	// no piece waiting for a path.
	Messages, Unqueued int
	// Late says that the network has done its part, and the oldest send waits for the receiver.
	Late bool
	// Stalled says that it was so at the last sample too, though the receiver has not said that it is late.
	Stalled bool
	// ByWorkers says that each route was timed by threads of its own. One of those that gets
	// no core, at either end, makes its route seem slow.
	ByWorkers bool
}

// Count counts a large send that begins.
func (s *Sample) Count(queued bool) {
	if s.Messages++; !queued {
		s.Unqueued++
	}
}

// Reading is one route's part of a Sample.
type Reading struct {
	// Bytes were delivered, and for Busy some were on their way.
	Bytes int
	Busy  time.Duration
	// Delay is how long a piece typically took, or zero.
	Delay                time.Duration
	Packets, Retransmits int
	// Pending is about how many bytes are on their way now.
	Pending int
	// Awaited says that a send was seen to wait for this route.
	Awaited bool
}

// Merge adds the reading of another path on the same route.
func (r *Reading) Merge(other Reading) {
	r.Bytes, r.Pending = r.Bytes+other.Bytes, r.Pending+other.Pending
	r.Packets, r.Retransmits = r.Packets+other.Packets, r.Retransmits+other.Retransmits
	r.Busy, r.Delay, r.Awaited = max(r.Busy, other.Busy), max(r.Delay, other.Delay), r.Awaited || other.Awaited
}

// Clogged reports whether the oldest send waits for bytes that would take longer to
// deliver than to send again by another route.
func (r *Reading) Clogged() bool {
	const resend = 200 * time.Millisecond
	return r.Awaited && float64(r.Pending)*r.Busy.Seconds() > float64(r.Bytes)*resend.Seconds()
}

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }
