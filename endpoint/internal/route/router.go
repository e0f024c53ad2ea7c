package route

// A Router goes round three phases:
//
//	pausing   --NextDial-->  running
//	running   --Reset----->  resetting
//	resetting --Resume---->  pausing
//
// No clock runs while it is resetting. A peer that does not answer is stopped, or
// the control channel will say that it is lost.

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

// Config describes the two ends of a comm.
type Config struct {
	Host string
	Peer wire.Peer
	// SameHost says that the two ends share their network interfaces.
	SameHost bool
	// Comm is the comm's number in this process.
	Comm uint64
	// Each end lists its device's rails, and then its standbys.
	Links                        []*Link
	PeerRails                    []wire.Rail
	DeviceRails, PeerDeviceRails int

	Failover                                      bool
	ConnectTimeout, OutageTimeout, SilenceTimeout time.Duration
	// ResolveWait is what the first dial of the route that NCCL chose gets at least.
	ResolveWait time.Duration

	// These take a place in Links. Unfit says why that rail cannot serve the comm's memory, or returns nil.
	Describe func(local int) wire.Rail
	Egress   func(local int, to netip.Addr) transport.Egress
	Unfit    func(local int) error
}

type phase uint8

const (
	pausing   phase = iota // waiting to dial
	running                // a primary path is dialing or up
	resetting              // waiting for Resume
)

// Failure is the loss of a path that mattered.
type Failure struct {
	Route Route
	Cause error
	WasUp bool
	At    time.Time
}

// Router is one sender's choice of route, and its recovery from faults.
type Router struct {
	config  Config
	choice  choice
	outage  outage
	pinger  pinger
	search  search
	silence silence
	reports reporter

	phase phase
	epoch uint32 // counts the resets
	pause time.Duration
	// failure began the present reset, if a fault did.
	failure *Failure
	// next has answered a probe, and is to be dialed after the reset.
	next    *candidate
	primary Route
	probes  []*Path // under way
	// avoided lists the home routes that are out of use for this comm.
	avoided []Route
	// wanted lists the routes that are worth a reset, once they answer.
	wanted      []candidate
	wantedSince time.Time
	// primaryFacts is set while any is wanted.
	primaryFacts *candidate
	// examinedAt is when the kernel was last asked for the home routes, while away from them.
	examinedAt time.Time
}

// NewRouter returns a router that is ready for NextDial.
func NewRouter(c Config) *Router {
	r := &Router{config: c}
	r.choice, r.outage.config, r.pinger.config = newChoice(&r.config), &r.config, &r.config
	return r
}

// Epoch counts the resets. A path that was chosen in an earlier one is of no use.
func (r *Router) Epoch() uint32 { return r.epoch }

// Pausing reports whether NextDial wants to be called.
func (r *Router) Pausing() bool { return r.phase == pausing }

// Running reports whether a primary path is dialing or up.
func (r *Router) Running() bool { return r.phase == running }

// Resetting reports whether the router waits for Resume.
func (r *Router) Resetting() bool { return r.phase == resetting }

// NextDial returns the primary path to dial once its route is clear, and until then any
// probes. It returns an error if no route can serve, or the outage has lasted too long.
func (r *Router) NextDial(h *Health, now time.Time, elapsed time.Duration) (primary *Path, probes []*Path, err error) {
	c := &r.choice
	fit := c.first(c.mayEverServe)
	switch {
	case fit == nil:
		return nil, nil, fault.Usage.Errorf("no route can serve: on %v, %s%s", c.home[0].Route, c.home[0].why, c.describeRuledOut())
	case !r.config.Failover:
		if c.home[0].reach != impossible {
			fit = &c.home[0]
		}
		r.phase, r.primary = running, fit.Route
		return newPath(r.primary, Primary, r.config.ConnectTimeout, now), nil, nil
	}
	if r.pause -= elapsed; elapsed > 0 && r.pinger.wait(elapsed) {
		r.outage.charge(elapsed)
	}
	r.reportWait(h, now)
	if r.pause > 0 {
		return nil, nil, r.expired(h)
	}
	chosen := r.obviousRoute(h)
	if chosen == nil {
		chosen, probes = r.seek(h, now, elapsed, nil)
	}
	if chosen == nil {
		return nil, probes, r.expired(h)
	}
	r.take(h, now, chosen)
	timeout := r.outage.dialTimeout()
	if !r.outage.connected && len(r.config.Links)*len(r.config.PeerRails) == 1 {
		timeout = r.config.ConnectTimeout
	} else if !r.outage.connected && !r.outage.dialFailed && c.isHome(chosen.Route) {
		timeout = max(timeout, min(r.config.ResolveWait, r.config.ConnectTimeout/2))
	}
	return newPath(chosen.Route, Primary, timeout, now), probes, nil
}

// obviousRoute returns a route that needs no probe first, or nil.
func (r *Router) obviousRoute(h *Health) *candidate {
	c := &r.choice
	if r.next != nil && c.promising(h, r.next) {
		return r.next
	}
	if best := c.firstPromising(h); best != nil && !r.outage.dialFailed && !r.search.isRunning() &&
		(best.reach == direct && !r.outage.connected || best.reach <= plausible && c.isHome(best.Route) || h.works(best.ID)) {
		return best
	}
	return c.only()
}

// take makes a route the primary path's.
func (r *Router) take(h *Health, now time.Time, chosen *candidate) {
	r.phase, r.primary, r.next, r.search, r.avoided = running, chosen.Route, nil, search{}, nil
	r.pinger.rest()
	for _, home := range r.choice.home {
		// Beside a route that is as doubtful, one is worth a dial.
		isLikely := home.reach < doubtful || home.reach == chosen.reach || home.leads() && h.works(home.ID)
		if home.Route != chosen.Route && (!r.choice.promising(h, &home) || !isLikely) {
			r.avoided = append(r.avoided, home.Route)
		}
	}
	r.listWanted(now)
}

func (r *Router) expired(h *Health) error {
	if !r.outage.expired() {
		return nil
	}
	return r.outage.err(r.choice.describe(h), r.choice.whyNot(h, &r.choice.home[0]))
}

// SpeedMbps is that of the primary path's route, or zero if it is not known.
func (r *Router) SpeedMbps() int { return r.choice.factsOf(r.primary).speedMbps }

// BulkRoutes lists the routes that may carry pieces, starting with the primary path's.
func (r *Router) BulkRoutes() []Route {
	routes := []Route{r.primary}
	if r.choice.isHome(r.primary) {
		for _, home := range r.choice.home {
			if home.Route != r.primary && home.reach != impossible && !slices.Contains(r.avoided, home.Route) {
				routes = append(routes, home.Route)
			}
		}
	}
	return routes
}

// BulkPath returns a path to dial on one of those.
func (r *Router) BulkPath(on Route, now time.Time) *Path {
	return newPath(on, Bulk, r.config.ConnectTimeout, now)
}

// BulkFailed takes a bulk path that never came up, and has its route probed.
func (r *Router) BulkFailed(h *Health, now time.Time, p *Path) {
	if r.config.Failover && p.Route != r.primary && !slices.Contains(r.avoided, p.Route) {
		h.markUnreachable(p.Route.ID, now, errors.New("it does not answer"))
		h.markDetour(p.Route.ID, r.primary.ID, now) // the comm warns of the shortfall
		r.avoided = append(r.avoided, p.Route)
		r.listWanted(now)
	}
}

// Up takes a path whose ends have heard each other.
func (r *Router) Up(h *Health, now time.Time, p *Path) {
	wasOut := !h.usable(p.Route.ID)
	if p.Purpose == Primary {
		r.outage.primaryUp()
		r.pinger.rest()
		r.reportMove(h, now)
		if p.Route.Standbys == 0 {
			r.choice.forgetRuledOut()
		}
	}
	if r.endProbe(p); p.Purpose == Probe && h.failedSince(p.Route.ID, p.dialedAt) && h.wasBlackHole(p.Route.ID, now) {
		return
	}
	r.markUp(h, now, p.Route)
	// A home route is repaired. Other routes may have been missed only for the same fault.
	if p.Purpose == Probe && wasOut && r.choice.isHome(p.Route) {
		for _, other := range r.choice.ranked() {
			if !r.choice.isHome(other.Route) {
				h.forgetMiss(other.ID)
			}
		}
	}
}

func (r *Router) markUp(h *Health, now time.Time, route Route) {
	if isNews, lasted := h.markUp(route.ID, now); isNews {
		r.reportRecovery(route, lasted)
	}
}

// InOutage reports whether the outage clock has run since the last Progress.
func (r *Router) InOutage() bool { return r.outage.isRunning() }

// Progress ends an outage, when a transfer has moved or none is left. A path
// that only comes up proves too little: it may lose every large packet.
func (r *Router) Progress() {
	if r.phase == running {
		r.reportProgress()
		r.outage.end()
		r.silence.trust()
	}
}

// RuleOut keeps the comm off a route until it has been home again.
func (r *Router) RuleOut(route Route, cause error) { r.choice.ruleOut(route, cause) }

// Fail takes the loss of a path, and reports whether to Reset for it.
func (r *Router) Fail(h *Health, f Failure) bool {
	if r.phase != running {
		return false
	}
	r.failure = &f
	// Any other cause may only mean that the peer has left.
	if errors.Is(f.Cause, ErrLinkDown) {
		r.backOff(h, f.At)
		r.reportWait(h, f.At) // the control channel may have gone with the link
	}
	return true
}

// Reset gives up every path. It returns the message for the receiver.
func (r *Router) Reset() *wire.Reset {
	r.phase, r.search = resetting, search{}
	r.epoch++
	r.outage.keepSilence()
	r.silence.restart(nil)
	r.pinger.rest()
	r.endProbes()
	return &wire.Reset{Epoch: r.epoch}
}

// Expects reports whether resume answers the last Reset.
func (r *Router) Expects(resume *wire.Resume) bool {
	return r.phase == resetting && resume.Epoch == r.epoch
}

// Resume books the failure, if one began the reset, now that the peer has shown
// that it lives. It returns an error if the outage has lasted too long.
func (r *Router) Resume(h *Health, now time.Time, resume *wire.Resume) (booked *Failure, err error) {
	r.choice.notePeer(resume)
	if r.phase, r.pause = pausing, 0; r.failure == nil {
		return nil, nil
	}
	r.backOff(h, now)
	booked, r.failure = r.failure, nil
	r.pause = r.outage.fail(booked)
	return booked, r.expired(h)
}

// backOff takes the failed route out of use for all comms, unless its failure
// says nothing about the route.
func (r *Router) backOff(h *Health, now time.Time) {
	switch f := r.failure; {
	case r.choice.isRuledOut(f.Route):
	case f.WasUp:
		if failures := h.markFailed(f, now); worthALine(failures) {
			r.reports.failed(f.Route, f.Cause, failures)
		}
	case !f.Route.Link.Down() && !r.choice.peerLinkIsDown(f.Route):
		h.markUnreachable(f.Route.ID, now, f.Cause)
	}
}
