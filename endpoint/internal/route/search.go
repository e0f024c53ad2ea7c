package route

// Where it is not clear which route works, a comm probes several side by side, and takes
// the best that answers. The answers go to Health, so one probe serves all comms.

import (
	"slices"
	"time"
)

const (
	// A search starts up to waveSize probes in each wavePeriod.
	waveSize   = 8
	wavePeriod = 125 * time.Millisecond
	// doubtfulGrace is added to the wait for a doubtful route that would be worth having.
	doubtfulGrace = 50 * time.Millisecond
)

type search struct {
	since time.Time // zero while there is none
	age   time.Duration
	// firstAnswer is its age when a route answered, if found is set.
	firstAnswer time.Duration
	found       bool
	// wave is the age at which the present wave began, and started counts its probes.
	wave    time.Duration
	started int
}

func (s *search) isRunning() bool { return !s.since.IsZero() }

func (s *search) advance(now time.Time, elapsed time.Duration) {
	if !s.isRunning() {
		*s = search{since: now}
	} else if s.age += elapsed; s.age-s.wave >= wavePeriod {
		s.wave, s.started = s.age, 0
	}
}

// startProbes returns how many of those that are due may start now.
func (s *search) startProbes(due int) int {
	count := min(due, waveSize-s.started)
	s.started += count
	return count
}

// waitsFor reports whether a route that has answered should wait for a better one that has not.
// It never waits for longer than patience.
func (s *search) waitsFor(better, answered *candidate, isHome bool, patience time.Duration) bool {
	if !s.found {
		s.found, s.firstAnswer = true, s.age
	}
	switch worthIt := isHome || answered.muchSlowerThan(better); {
	case !worthIt:
		return s.age <= 2*s.firstAnswer
	case better.reach == doubtful:
		return s.age <= 2*s.firstAnswer+doubtfulGrace
	}
	return s.age <= 2*s.firstAnswer+patience // or until its probe has failed
}

// seek takes one step of the search. It returns the route to take once that is clear, and the
// probes to dial. A silent route, unless nil, is probed too, but never returned.
func (r *Router) seek(h *Health, now time.Time, elapsed time.Duration, silent *candidate) (best *candidate, probes []*Path) {
	s, c := &r.search, &r.choice
	s.advance(now, elapsed)
	isSilent := func(route *candidate) bool { return silent != nil && route.Route == silent.Route }
	urgent := c.first(func(route *candidate) bool { return !isSilent(route) && c.promising(h, route) }) == nil
	var pending, due []*candidate
	for i := range c.ranked() {
		route := &c.all[i]
		if isSilent(route) || !c.mayDial(route) {
			continue
		}
		if h.answeredSince(route.ID, s.since) {
			best = route
			break
		}
		if h.usable(route.ID) {
			pending = append(pending, route)
		}
		if r.mayProbe(h, now, route, urgent) {
			due = append(due, route)
		}
	}
	// Those that have just failed go last, so that every route gets its turn.
	missed := func(route *candidate) time.Time {
		if h.missedSince(route.ID, s.since) {
			return h.peek(route.ID).missedAt
		}
		return time.Time{}
	}
	slices.SortStableFunc(due, func(a, b *candidate) int { return missed(a).Compare(missed(b)) })
	due = due[:s.startProbes(len(due))]
	if silent != nil && !h.answeredSince(silent.ID, s.since) && r.mayProbe(h, now, silent, true) {
		due = append(due, silent)
	}
	for _, route := range due {
		probes = append(probes, r.newProbe(h, now, route, r.outage.dialTimeout()))
	}
	patience := r.outage.patientDialTimeout()
	if r.outage.connected && silent == nil {
		patience = doubtfulGrace // traffic waits, and the comm goes on probing the better routes
	}
	isAwaited := func(better *candidate) bool { return s.waitsFor(better, best, c.isHome(better.Route), patience) }
	if best == nil || slices.ContainsFunc(pending, isAwaited) && !r.outage.expired() {
		return nil, probes
	}
	for _, passedOver := range pending {
		h.markUnreachable(passedOver.ID, now, nil) // so that other comms need not wait for it too
	}
	return best, probes
}

func (r *Router) mayProbe(h *Health, now time.Time, route *candidate, urgent bool) bool {
	return h.probeIsDue(route.ID, now, urgent) && !slices.ContainsFunc(r.probes, func(p *Path) bool { return p.Route == route.Route })
}

func (r *Router) newProbe(h *Health, now time.Time, on *candidate, timeout time.Duration) *Path {
	p := newPath(on.Route, Probe, timeout, now)
	h.markProbing(p, on.reach == doubtful && !r.choice.isHome(on.Route), now)
	r.probes = append(r.probes, p)
	return p
}

func (r *Router) endProbe(p *Path) {
	p.settled.Store(true)
	r.probes = slices.DeleteFunc(r.probes, func(other *Path) bool { return other == p })
}

func (r *Router) endProbes() {
	for len(r.probes) > 0 {
		r.endProbe(r.probes[0])
	}
}

// ProbeFailed takes a probe that never came up.
func (r *Router) ProbeFailed(h *Health, now time.Time, p *Path, cause error) {
	r.endProbe(p)
	if route := r.choice.factsOf(p.Route); r.choice.mayDial(route) {
		if route.reach == doubtful && !route.Link.Sockets && p.waited >= p.Timeout {
			cause = nil // the facts say more than a timeout
		}
		h.markUnreachable(p.Route.ID, now, cause)
	}
	if r.phase == pausing && cause != nil {
		r.outage.miss(cause)
	}
}
