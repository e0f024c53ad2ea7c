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
	"slices"
	"time"

	"weft/internal/wire"
)

// Config describes the two ends of a comm.
type Config struct {
	Host string
	Peer wire.Peer
	// Comm is the comm's number in this process.
	Comm uint64
	// Each end lists its device's rails, and then its standbys.
	Links                        []*Link
	PeerRails                    []string
	DeviceRails, PeerDeviceRails int
	// KernelRoutes is transport.RailInfo's.
	Failover, KernelRoutes        bool
	ConnectTimeout, OutageTimeout time.Duration
	// Unfit says why one of Links cannot serve the comm's memory, or returns nil.
	Unfit func(local int) error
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
	silence silence
	reports reporter

	phase phase
	epoch uint32 // counts the resets
	pause time.Duration
	// failure began the present reset, if a fault did.
	failure *Failure
	primary Route
	// avoided lists the home routes that are out of use for this comm.
	avoided []Route
}

// NewRouter returns a router that is ready for NextDial.
func NewRouter(c Config) *Router {
	r := &Router{config: c, choice: newChoice(c), reports: reporter{host: c.Host}}
	r.outage = outage{connectLimit: c.ConnectTimeout, outageLimit: c.OutageTimeout, routes: len(r.choice.all)}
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

// NextDial returns the primary path to dial once the pause is over. It returns an
// error once the outage has lasted too long.
func (r *Router) NextDial(h *Health, now time.Time, elapsed time.Duration) (*Path, error) {
	if !r.config.Failover {
		r.phase, r.primary = running, r.choice.home[0]
		return newPath(r.primary, Primary, r.config.ConnectTimeout, now), nil
	}
	r.pause -= elapsed
	r.outage.charge(elapsed)
	r.reportWait(h, now)
	chosen, found := r.choice.choose(h, r.outage.attempts)
	if !found || r.pause > 0 {
		return nil, r.expired(h)
	}
	r.phase, r.primary = running, chosen
	r.avoided = slices.DeleteFunc(slices.Clone(r.choice.home), func(home Route) bool {
		return home == chosen || r.choice.promising(h, home)
	})
	for _, home := range r.avoided {
		if r.choice.peerLinkIsDown(home) {
			h.markUnreachable(home.ID, now) // so that it is probed
		}
	}
	return newPath(chosen, Primary, r.outage.dialTimeout(), now), nil
}

func (r *Router) expired(h *Health) error {
	if !r.outage.expired() {
		return nil
	}
	return r.outage.err(r.choice.describe(h))
}

// BulkRoutes lists the routes that may carry pieces, starting with the primary path's.
func (r *Router) BulkRoutes() []Route {
	routes := []Route{r.primary}
	if slices.Contains(r.choice.home, r.primary) {
		for _, home := range r.choice.home {
			if home != r.primary && !slices.Contains(r.avoided, home) {
				routes = append(routes, home)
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
		h.markUnreachable(p.Route.ID, now)
		r.avoided = append(r.avoided, p.Route)
	}
}

// Up takes a path whose ends have heard each other.
func (r *Router) Up(h *Health, now time.Time, p *Path) {
	if p.Purpose == Primary {
		r.outage.primaryUp()
		r.reportMove(h, now)
		if p.Route.Standbys == 0 {
			r.choice.forgetRuledOut()
		}
	}
	if isNews, lasted := h.markUp(p.Route.ID, now); isNews {
		r.reports.recovered(p.Route, lasted)
	}
	// A home route is repaired. If it was enough to move one end, the routes that
	// moved the other failed only for the same fault.
	if p.Purpose == Probe && r.primary.Standbys == 1 {
		for _, other := range r.choice.all {
			if other.Standbys == 1 {
				h.forgetUnproven(other.ID)
			}
		}
	}
}

// InOutage reports whether the outage clock has run since the last Progress.
func (r *Router) InOutage() bool { return r.outage.isRunning() }

// Progress ends an outage, when a transfer has finished or none is left. A path
// that only comes up proves too little: it may lose every large packet.
func (r *Router) Progress() {
	if r.phase == running {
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
	r.choice.notePeer(&wire.Resume{}) // until the next
	// Any other cause may only mean that the peer has left.
	if errors.Is(f.Cause, ErrLinkDown) {
		r.backOff(h, f.At)
		r.reportWait(h, f.At) // the control channel may have gone with the link
	}
	return true
}

// Reset gives up every path. It returns the message for the receiver.
func (r *Router) Reset() *wire.Reset {
	r.phase = resetting
	r.epoch++
	r.silence.restart()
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
	r.pause = r.outage.fail(booked.Cause)
	return booked, r.expired(h)
}

// backOff takes the failed route out of use for all comms, unless its failure
// says nothing about the route.
func (r *Router) backOff(h *Health, now time.Time) {
	switch f := r.failure; {
	case r.choice.isRuledOut(f.Route):
	case f.WasUp:
		if failures := h.markFailed(f.Route.ID, f.At, now); worthALine(failures) {
			r.reports.failed(f.Route, f.Cause, failures)
		}
	case f.Route.Standbys == 0 || !r.choice.peerLinkIsDown(f.Route):
		h.markUnreachable(f.Route.ID, now)
	}
}

// AwayFromHome reports whether Failback wants to be called.
func (r *Router) AwayFromHome() bool { return len(r.avoided) > 0 }

// Failback says to Reset once an avoided route works again. Until then it returns
// paths that probe those routes.
func (r *Router) Failback(h *Health, now time.Time) (reset bool, probes []*Path) {
	for _, home := range r.avoided {
		if h.usable(home.ID) {
			return true, nil
		}
		if h.claimProbe(home.ID, now) {
			probes = append(probes, newPath(home, Probe, longestDialTimeout, now))
		}
	}
	return false, probes
}
