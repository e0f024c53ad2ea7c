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
	// fairEnd is the age by which other routes have had twice as long as the first to answer, if found is set.
	fairEnd time.Duration
	found   bool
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

func (s *search) noteAnswer(took time.Duration) {
	if !s.found {
		s.found, s.fairEnd = true, s.age+min(took, s.age)
	}
}

// waitsFor reports whether a route that has answered should wait for a better one that has not.
// It never waits for longer than patience after a fair chance.
func (s *search) waitsFor(better, answered *candidate, isHome bool, patience time.Duration) bool {
	switch worthIt := isHome || answered.muchSlowerThan(better); {
	case !worthIt:
		return s.age <= s.fairEnd
	case better.selfAssigned && answered.muchSlowerThan(better): // nothing speaks against it, and NCCL's own transport would wait
		return s.age <= s.fairEnd+max(patience/4, doubtfulGrace)
	case better.reach == doubtful:
		return s.age <= s.fairEnd+doubtfulGrace
	}
	return s.age <= s.fairEnd+patience // or until its probe has failed
}

// seek takes one step of the search. It returns the route to take once that is clear, and the
// probes to dial. A silent route, unless nil, is probed too, but never returned.
func (r *Router) seek(h *Health, now time.Time, elapsed time.Duration, silent *candidate) (best *candidate, probes []*Path) {
	s, c := &r.search, &r.choice
	s.advance(now, elapsed)
	isSilent := func(route *candidate) bool { return silent != nil && route.Route == silent.Route }
	need := seeking
	if c.first(func(route *candidate) bool { return !isSilent(route) && c.promising(h, route) }) == nil {
		need = urgent
	}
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
		if h.usable(route.ID) && (route.carrier == nil || !route.carrier.Down()) {
			pending = append(pending, route)
		}
		if r.mayProbe(h, now, route, need) {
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
	if silent != nil && !h.answeredSince(silent.ID, s.since) {
		// A probe must not end the backoff that another comm's failure has begun.
		if !h.peek(silent.ID).failed {
			need = urgent
		}
		if r.mayProbe(h, now, silent, need) {
			due = append(due, silent)
		}
	}
	for _, route := range due {
		probes = append(probes, r.newProbe(h, now, route, r.outage.dialTimeout()))
	}
	patience := r.outage.patientDialTimeout()
	if r.outage.connected && silent == nil {
		patience = doubtfulGrace // traffic waits, and the comm goes on probing the better routes
	}
	if best == nil {
		return nil, probes
	}
	s.noteAnswer(h.probeTook(best.ID))
	isAwaited := func(better *candidate) bool { return s.waitsFor(better, best, c.isHome(better.Route), patience) }
	if !r.outage.nearlyExpired() && slices.ContainsFunc(pending, isAwaited) {
		return nil, probes
	}
	for _, passedOver := range pending {
		h.markUnreachable(passedOver.ID, now, nil) // so that other comms need not wait for it too
	}
	return best, probes
}

func (r *Router) mayProbe(h *Health, now time.Time, route *candidate, need need) bool {
	return h.probeIsDue(route.ID, now, need) && !slices.ContainsFunc(r.probes, func(p *Path) bool { return p.Route == route.Route })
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
