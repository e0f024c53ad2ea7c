package route

import (
	"cmp"
	"time"
)

const (
	// A route that failed is out of use for firstBackoff, and twice as long each
	// time that it fails again within stableAfter.
	firstBackoff   = 2 * time.Second
	longestBackoff = 2 * time.Minute
	stableAfter    = 10 * time.Minute

	// After its backoff, one comm at a time probes it this often.
	probeEvery         = time.Second
	probeUnprovenEvery = 5 * time.Second
)

// Health remembers failed routes, so that one fault gives one message and other
// comms need not find it again. The zero value knows of none.
type Health struct {
	routes map[ID]*record
}

type record struct {
	down     bool
	failures int // after it had worked
	failedAt time.Time
	probeAt  time.Time

	// The last time that the route brought anything, and to which comm.
	heardAt time.Time
	heardBy uint64

	// reportedAt is when a line first said that comms go round the route, or wait for it.
	reportedAt   time.Time
	reportedWait bool
}

func (h *Health) of(id ID) *record {
	if h.routes == nil {
		h.routes = map[ID]*record{}
	}
	if h.routes[id] == nil {
		h.routes[id] = &record{}
	}
	return h.routes[id]
}

// peek is of for a reader. It adds no record for the many routes never tried.
func (h *Health) peek(id ID) (known record) {
	if r := h.routes[id]; r != nil {
		known = *r
	}
	return known
}

func (h *Health) usable(id ID) bool { return !id.Link.Down() && !h.peek(id).down }

// proven reports whether a failed route had worked before.
func (h *Health) proven(id ID) bool { return h.peek(id).failures > 0 }

// markFailed takes out of use a route that had worked until failedAt. If that is
// news, it returns how often this has happened lately.
func (h *Health) markFailed(id ID, failedAt, now time.Time) (failures int) {
	r := h.of(id)
	if r.down {
		return 0
	}
	if now.Sub(r.failedAt) > stableAfter {
		r.failures = 0
	}
	r.failures++
	r.down, r.failedAt, r.probeAt = true, failedAt, now.Add(min(firstBackoff<<min(r.failures-1, 16), longestBackoff))
	return r.failures
}

// markUnreachable takes out of use a route on which a path never came up.
func (h *Health) markUnreachable(id ID, now time.Time) {
	if r := h.of(id); !r.down {
		r.down, r.probeAt = true, now.Add(probeEvery)
	}
}

// markUp returns a route to use, and reports whether that is news, and how long it
// was out. It is not if nothing was said of its failure, or if it keeps failing.
func (h *Health) markUp(id ID, now time.Time) (isNews bool, lasted time.Duration) {
	r := h.of(id)
	since, isNews := r.reportedAt, !r.reportedAt.IsZero()
	if r.down && r.failures > 0 {
		since, isNews = r.failedAt, r.failures == 1
	}
	r.down, r.reportedAt, r.reportedWait = false, time.Time{}, false
	return isNews, now.Sub(since)
}

// forgetUnproven lets a route that has never worked be tried afresh.
func (h *Health) forgetUnproven(id ID) {
	if r := h.routes[id]; r != nil && r.failures == 0 {
		r.down = false
	}
}

// claimWait reports whether the caller is the one to say that comms wait for the route.
func (h *Health) claimWait(id ID, now time.Time) bool {
	r := h.of(id)
	isFirst := !r.reportedWait
	r.reportedAt, r.reportedWait = cmp.Or(r.reportedAt, now), true
	return isFirst && (r.failures == 0 || worthALine(r.failures))
}

// claimDetour reports whether the caller is the one to say that comms go round a
// route that failed before any had used it.
func (h *Health) claimDetour(id ID, now time.Time) bool {
	r := h.of(id)
	if !r.reportedAt.IsZero() || r.failures > 0 {
		return false
	}
	r.reportedAt = now
	return true
}

// claimProbe reports whether the caller is the one to try a failed route now.
func (h *Health) claimProbe(id ID, now time.Time) bool {
	r := h.of(id)
	if id.Link.Down() || now.Before(r.probeAt) {
		return false
	}
	if r.probeAt = now.Add(probeEvery); r.failures == 0 {
		r.probeAt = now.Add(probeUnprovenEvery)
	}
	return true
}

func (h *Health) markHeard(id ID, comm uint64, now time.Time) {
	r := h.of(id)
	r.heardAt, r.heardBy = now, comm
}

// servesOthers reports whether another comm has heard something over the route
// since this one's silence could have begun.
func (h *Health) servesOthers(id ID, comm uint64, now time.Time) bool {
	r := h.peek(id)
	return r.heardBy != comm && now.Sub(r.heardAt) < probeTimeout*2/3
}

// Failed lists the routes that are out of use. It leaves out those between unlike
// rails that never worked: on many fabrics they are not meant to.
func (h *Health) Failed() (failed []ID) {
	for id, r := range h.routes {
		if r.down && (r.failures > 0 || id.PeerRail == id.Link.Name) {
			failed = append(failed, id)
		}
	}
	return failed
}
