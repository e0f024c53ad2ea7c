package route

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

const (
	// A route that failed is out of use for firstBackoff, and twice as long each
	// time that it fails again within stableAfter.
	firstBackoff   = 2 * time.Second
	longestBackoff = 2 * time.Minute
	stableAfter    = 10 * time.Minute
	// eagerBackoff is the longest for a comm that is much slower meanwhile, if the
	// failure was quick to show. Another one then costs less than the wait.
	eagerBackoff = 8 * time.Second

	// After its backoff, one comm at a time probes it this often.
	probeEvery         = time.Second
	probeUnprovenEvery = 5 * time.Second
	probeDoubtfulEvery = 30 * time.Second
	// urgentProbePause replaces both while a comm has no route at all.
	urgentProbePause = 250 * time.Millisecond
)

// Health is what comms have learnt of routes, so that one fault gives one message and
// other comms need not find it again. The zero value knows of none.
type Health struct {
	routes map[ID]*record
}

type record struct {
	// down takes the route out of use. If it had worked until then, failed is set too.
	down, failed bool
	failures     int
	failedAt     time.Time
	// blackHole says that its last failure spared small packets, so that probes prove little.
	blackHole bool
	// missedAt is when a path last did not come up. cause is why it is down, if that is known.
	missedAt time.Time
	cause    error

	probeAt                 time.Time
	heldUntil, heldForEager time.Time
	probe                   *Path // the last

	// answeredAt is the last time that a path came up or brought anything. The next two are
	// for the latter only.
	answeredAt, heardAt time.Time
	heardBy             uint64
	roundTrip           time.Duration

	// reportedAt is when a line first said that comms go round the route, or wait for it.
	reportedAt   time.Time
	reportedWait bool
	// detours lists the routes that were said to stand in, and pastDetours those of its earlier failures.
	detours, pastDetours []ID
	// reportedMisrouted lasts, as the route is in use meanwhile.
	reportedMisrouted bool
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

// works reports whether the route has answered, and not failed since.
func (h *Health) works(id ID) bool { return h.answeredSince(id, time.Time{}.Add(1)) }

func (h *Health) answeredSince(id ID, since time.Time) bool {
	r := h.peek(id)
	return !r.down && !r.answeredAt.Before(since)
}

func (h *Health) missedSince(id ID, since time.Time) bool { return !h.peek(id).missedAt.Before(since) }

// proven reports whether a failed route had worked before.
func (h *Health) proven(id ID) bool { return !h.peek(id).answeredAt.IsZero() }

// markFailed takes out of use a route that had worked. If that is news, it returns
// how often this has happened lately.
func (h *Health) markFailed(f *Failure, now time.Time) (failures int) {
	r := h.of(f.Route.ID)
	if r.failed {
		return 0
	}
	if now.Sub(r.failedAt) > stableAfter {
		r.failures, r.pastDetours = 0, nil
	}
	r.failures++
	r.down, r.failed, r.failedAt, r.cause = true, true, f.At, f.Cause
	backoff := min(firstBackoff<<min(r.failures-1, 16), longestBackoff)
	r.probeAt, r.heldUntil, r.heldForEager = now, now.Add(backoff), now.Add(min(backoff, eagerBackoff))
	if r.blackHole = errors.Is(f.Cause, errBlackHole); errors.Is(f.Cause, errSilent) {
		r.heldForEager = r.heldUntil
	}
	return r.failures
}

// markUnreachable takes out of use a route on which a path has not come up. The cause may be nil.
func (h *Health) markUnreachable(id ID, now time.Time, cause error) {
	r := h.of(id)
	if r.missedAt, r.cause = now, cmp.Or(r.cause, cause); !r.down {
		r.down, r.probeAt = true, now.Add(probeEvery)
	}
}

// markUp returns a route to use, and reports whether that is news, and how long it
// was out. It is not if nothing was said of its failure, if it keeps failing, or if it may be a black hole still.
func (h *Health) markUp(id ID, now time.Time) (isNews bool, lasted time.Duration) {
	r := h.of(id)
	since, isNews := r.reportedAt, !r.reportedAt.IsZero()
	if r.failed {
		since, isNews = r.failedAt, !r.blackHole && (r.failures == 1 || !worthALine(r.failures) && len(r.detours) > 0)
		r.pastDetours = append(r.pastDetours, r.newDetours()...)
	}
	r.down, r.failed, r.cause, r.answeredAt, r.heldUntil, r.heldForEager = false, false, nil, now, time.Time{}, time.Time{}
	r.reportedAt, r.reportedWait, r.detours = time.Time{}, false, nil
	return isNews, now.Sub(since)
}

func (r *record) newDetours() []ID {
	return slices.DeleteFunc(slices.Clone(r.detours), func(id ID) bool { return slices.Contains(r.pastDetours, id) })
}

// markHeard reports whether the route is out of use only because a dial was missed.
func (h *Health) markHeard(id ID, comm uint64, now time.Time) (wasMissed bool) {
	r := h.of(id)
	r.answeredAt, r.heardAt, r.heardBy = now, now, comm
	return r.down && !r.failed
}

func (h *Health) markRoundTrip(id ID, roundTrip time.Duration) { h.of(id).roundTrip = roundTrip }

// forgetMiss lets a route that only a dial has missed be tried afresh.
func (h *Health) forgetMiss(id ID) {
	if r := h.routes[id]; r != nil && r.down && !r.failed {
		r.down, r.cause, r.answeredAt = false, nil, time.Time{}
	}
}

// hasten has a route that only a dial has missed probed at once.
func (h *Health) hasten(id ID) {
	if r := h.routes[id]; r != nil && !r.failed {
		r.probeAt = time.Time{}
	}
}

// claimWait reports whether the caller is the one to say that comms wait for the route.
func (h *Health) claimWait(id ID, now time.Time) bool {
	r := h.of(id)
	isFirst := !r.reportedWait
	r.reportedAt, r.reportedWait = cmp.Or(r.reportedAt, now), true
	return isFirst && (!r.failed || worthALine(r.failures))
}

// claimDetour reports whether the caller is the one to say that comms take instead in
// the place of id. The first word on a route that had worked is for the comm that lost it.
// Of a route that keeps failing, only a new way round is news.
func (h *Health) claimDetour(id, instead ID, now time.Time) bool {
	switch r := h.peek(id); {
	case !r.failed:
	case worthALine(r.failures) && len(r.detours) == 0, !worthALine(r.failures) && slices.Contains(r.pastDetours, instead):
		return false
	}
	return h.markDetour(id, instead, now)
}

func (h *Health) markDetour(id, instead ID, now time.Time) (isNew bool) {
	r := h.of(id)
	if isNew = !slices.Contains(r.detours, instead); isNew {
		r.reportedAt, r.detours = cmp.Or(r.reportedAt, now), append(r.detours, instead)
	}
	return isNew
}

// claimMisrouted reports whether the caller is the one to say that the route's packets take another NIC.
func (h *Health) claimMisrouted(id ID) (isFirst bool) {
	r := h.of(id)
	isFirst, r.reportedMisrouted = !r.reportedMisrouted, true
	return isFirst
}

// need is how much a comm would gain by a route.
type need uint8

const (
	patient need = iota
	eager        // it runs on a much slower one
	seeking      // it has none, but others are worth a try
	urgent       // it has none, and knows of none
)

// probeIsDue reports whether no comm is probing the route, and one may.
func (h *Health) probeIsDue(id ID, now time.Time, need need) bool {
	switch r := h.peek(id); {
	case r.probe != nil && r.probe.isUnderWay(now):
		return false
	case need == urgent:
		return now.Sub(r.missedAt) >= urgentProbePause
	case need != eager && now.Before(r.heldUntil), now.Before(r.heldForEager):
		return false
	case need == seeking && now.Sub(r.missedAt) >= probeEvery:
		return true
	default:
		return !r.down || !now.Before(r.probeAt)
	}
}

func (h *Health) markProbing(p *Path, doubted bool, now time.Time) {
	r, pause := h.of(p.Route.ID), probeUnprovenEvery
	if h.proven(p.Route.ID) {
		pause = probeEvery
	} else if doubted {
		pause = probeDoubtfulEvery
	}
	r.probe, r.probeAt = p, now.Add(pause)
}

// probeTook returns how long the last probe of a route that answers took, at most.
func (h *Health) probeTook(id ID) time.Duration {
	if r := h.peek(id); r.probe != nil {
		return max(r.answeredAt.Sub(r.probe.dialedAt), 0)
	}
	return 0
}

// failedSince reports whether the route is out of use for a failure at or after that time.
func (h *Health) failedSince(id ID, since time.Time) bool {
	r := h.peek(id)
	return r.failed && !r.failedAt.Before(since)
}

// wasBlackHole reports whether the route has lately failed as one.
func (h *Health) wasBlackHole(id ID, now time.Time) bool {
	r := h.peek(id)
	return r.blackHole && now.Sub(r.failedAt) <= stableAfter
}

// servesOthers reports whether another comm has heard something over the route lately.
func (h *Health) servesOthers(id ID, comm uint64, since time.Time) bool {
	r := h.peek(id)
	return r.heardBy != comm && r.heardAt.After(since)
}

// Failed lists the routes that are out of use. It leaves out those that never worked and
// that nobody has missed: on many fabrics they are not meant to work.
func (h *Health) Failed() (failed []ID) {
	for id, r := range h.routes {
		if r.down && (!r.answeredAt.IsZero() || !r.reportedAt.IsZero() && r.cause != nil) {
			failed = append(failed, id)
		}
	}
	return failed
}
