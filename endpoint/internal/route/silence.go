package route

// A transfer that is stuck always leaves something with the sender: a copy, or a
// send. So the sender alone looks for paths that have gone silent.
//
// Silence alone closes nothing. While the peer's process answers pings, the comm
// probes the silent route and its others, and the answers decide:
//
//	another route, about as fast    move after the silence timeout
//	only a much slower one          move after half of the outage limit
//	the silent route, at once       the path more likely waits behind a backlog; replace it late
//	the silent route, after a miss  the route is repaired; replace the path now
//	none                            keep the path until the outage limit

import (
	"errors"
	"fmt"
	"time"
)

const (
	// maxBackoffShift bounds the doubling of the timeout, on a path that may only be slow.
	maxBackoffShift = 4
	// reportAfter is how many timeouts a comm waits before it says so.
	reportAfter = 4
)

var (
	errSilent    = errors.New("nothing came back")
	errBlackHole = errors.New("an MTU black hole")
)

type silence struct {
	path *Path // nil while there is none
	// missed says that a probe of its route has failed meanwhile.
	missed bool
	// backoffShift counts the silences since the last progress.
	backoffShift int
}

func (s *silence) restart(p *Path) { *s = silence{path: p, backoffShift: s.backoffShift} }

func (s *silence) trust() { s.backoffShift = 0 }

// Heard notes that something has come by the path.
func (p *Path) Heard() { p.heard = true }

// WasHeard reports whether anything has since the last Listen.
func (p *Path) WasHeard() bool { return p.heard }

// Measured takes the kernel's round trip for a path whose acknowledged bytes count as heard.
func (p *Path) Measured(roundTrip time.Duration) { p.metered, p.roundTrip = true, roundTrip }

// Silence returns how long the path has been silent while it was awaited.
func (p *Path) Silence() time.Duration { return p.silence }

// Listen ages the silence of a path that is up, and reports whether to probe it now.
func (r *Router) Listen(h *Health, now time.Time, elapsed time.Duration, p *Path, awaited bool) (probe bool) {
	// Where only new connections fail, a path that never fell silent is no sign of a repair.
	if p.heard && h.markHeard(p.Route.ID, r.config.Comm, now) && p == r.silence.path {
		r.markUp(h, now, p.Route)
	}
	if p.heard || !awaited {
		p.heard, p.silence = false, 0
		return false
	}
	if p.metered {
		h.markRoundTrip(p.Route.ID, p.roundTrip)
	}
	p.silence += elapsed
	return p.silence == elapsed
}

// Verdict is what to do about a silent path. The zero value is to wait.
type Verdict struct {
	Probes []*Path
	// Renew asks for a Reset, with no blame on the route.
	Renew bool
	// Lost is why the path has failed.
	Lost error
	// GiveUp ends the comm.
	GiveUp error
}

// Suspects reports whether a path is silent, so that CheckSilence will decide on it.
func (r *Router) Suspects() bool { return r.silence.path != nil }

// CheckSilence follows Listen for every path, and takes the one that has been silent longest, or nil.
func (r *Router) CheckSilence(h *Health, now time.Time, elapsed time.Duration, p *Path) (v Verdict) {
	s := &r.silence
	if r.phase != running {
		return v
	}
	if p != nil && p.silence <= elapsed {
		p = nil
	}
	if p != s.path {
		r.endSilence()
		s.restart(p)
	}
	if p == nil || !r.pinger.wait(elapsed) {
		return v
	}
	r.outage.chargeSilence(elapsed)
	timeout := r.config.SilenceTimeout<<s.backoffShift + roundTripsOfPatience*r.config.believable(max(p.roundTrip, r.pinger.roundTrip))
	if !r.pinger.answered || p.silence <= timeout/2 && !r.outage.expired() {
		return v
	}
	own := r.choice.factsOf(p.Route)
	other, probes := r.seek(h, now, elapsed, own)
	s.missed = s.missed || h.missedSince(own.ID, r.search.since)
	if v.Probes = probes; r.pinger.awakeFor < r.pinger.wakeTimeout() {
		return v
	}
	answers := h.answeredSince(own.ID, r.search.since)
	switch {
	case answers && s.missed:
		r.next = own
		return Verdict{Renew: true}
	case (other != nil || answers) && p.silence > r.patience(h, now, timeout, own, other):
		r.next, s.backoffShift = other, min(s.backoffShift+1, maxBackoffShift)
		return Verdict{Lost: r.explainSilence(p.silence-elapsed, own.Route, answers)}
	case r.outage.expired():
		return Verdict{GiveUp: r.outage.err(r.choice.describe(h), r.explainSilence(p.silence-elapsed, own.Route, answers))}
	case s.missed && p.silence > min(reportAfter*timeout, r.stocksChance()):
		r.reportSilence(h, now, own, other, r.explainSilence(p.silence-elapsed, own.Route, false))
	}
	return v
}

func (r *Router) endSilence() {
	if r.silence.path != nil {
		r.search = search{}
		r.pinger.rest()
		r.outage.forgiveSilence()
		r.reports.endWait()
	}
}

// stocksChance is how long a route may be silent before a much slower one takes over. By
// default it is about as long as NCCL's own IB transport retries.
func (r *Router) stocksChance() time.Duration { return r.config.OutageTimeout / 2 }

// patience is how long the silent path is kept, when its own route answers or another does.
func (r *Router) patience(h *Health, now time.Time, timeout time.Duration, own, other *candidate) time.Duration {
	answers := h.answeredSince(own.ID, r.search.since)
	// A socket that shows no acknowledged bytes is silent for as long as a piece takes.
	mayBeSlow := own.Link.Sockets && !r.silence.path.metered && answers
	switch {
	case other != nil && (answers && !mayBeSlow || h.peek(own.ID).failed) && h.wasBlackHole(own.ID, now): // it has had its chance
		return timeout
	case other != nil && other.muchSlowerThan(own):
		return max(timeout, r.stocksChance())
	case other == nil || mayBeSlow || h.servesOthers(own.ID, r.config.Comm, now.Add(-r.config.SilenceTimeout*2/3)):
		return max(timeout, min(timeout<<maxBackoffShift, r.stocksChance()))
	}
	return timeout
}

func (r *Router) explainSilence(lasted time.Duration, on Route, routeAnswers bool) error {
	if !routeAnswers {
		return fmt.Errorf("%w for %v, though the peer's process answers. Check the link and the switches between the hosts", errSilent, lasted)
	}
	var mtus string
	if here, there := r.config.Describe(on.Local).MTU, r.config.PeerRails[on.Remote].MTU; here > 0 && there > 0 {
		mtus = fmt.Sprintf(" (%d here, %d there)", here, there)
	}
	return fmt.Errorf("%w for %v, though small packets pass on the same route. That fits %w: "+
		"check that every switch and router between the hosts takes the NICs' MTU%s", errSilent, lasted, errBlackHole, mtus)
}
