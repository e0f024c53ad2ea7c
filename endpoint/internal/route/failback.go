package route

// A comm that does without a route that NCCL chose, or runs on a much slower one than it
// might, keeps probing the better routes.

import (
	"slices"
	"time"

	"weft/internal/wire"
)

// idleProbing is how long a comm with no traffic goes on probing routes that have never worked.
const idleProbing = time.Minute

// listWanted follows the choice of a primary route.
func (r *Router) listWanted(now time.Time) {
	c := &r.choice
	r.wanted, r.wantedSince = nil, now
	if c.isHome(r.primary) && c.factsOf(r.primary).leads() && len(r.avoided) == 0 {
		return
	}
	primary, isBetter := c.factsOf(r.primary), true
	r.primaryFacts = primary
	for _, route := range c.ranked() {
		isBetter = isBetter && route.Route != r.primary
		isUnused := !c.isHome(r.primary) || slices.Contains(r.avoided, route.Route)
		if c.isHome(route.Route) && route.leads() && isUnused || isBetter && (primary.muchSlowerThan(&route) || primary.misrouted) {
			r.wanted = append(r.wanted, route)
		}
	}
}

// AwayFromHome reports whether Failback wants to be called.
func (r *Router) AwayFromHome() bool {
	return len(r.wanted) > 0 || len(r.avoided) > 0 || !r.choice.isHome(r.primary)
}

// Failback says to Reset once a better route works. Until then it returns probes of
// those routes, and says whether to call again even if the comm has no traffic.
func (r *Router) Failback(h *Health, now time.Time) (reset bool, probes []*Path, again bool) {
	// No event tells of the kernel's routes, and they come back after their link.
	if now.Sub(r.examinedAt) >= probeEvery {
		if r.examinedAt = now; !slices.Equal(r.choice.home, r.config.pairDevices()) {
			r.reexamine(h, now, r.choice.isHome)
		}
	}
	again = now.Sub(r.wantedSince) < idleProbing && !r.choice.home[0].leads()
	for i := range r.wanted {
		if route := &r.wanted[i]; r.choice.mayDial(route) && h.answeredSince(route.ID, r.wantedSince.Add(1)) {
			r.next = route
			return true, nil, false
		}
	}
	for i := range r.wanted {
		route := &r.wanted[i]
		if !r.choice.mayDial(route) {
			continue
		}
		again = again || h.proven(route.ID) || now.Sub(r.wantedSince) < idleProbing
		if len(probes) < waveSize && r.mayProbe(h, now, route, r.needOf(route)) {
			probes = append(probes, r.newProbe(h, now, route, r.outage.patientDialTimeout()))
		}
	}
	return false, probes, again
}

func (r *Router) needOf(wanted *candidate) need {
	if r.primaryFacts.muchSlowerThan(wanted) {
		return eager
	}
	return patient
}

// LinkUp follows the return of one of this host's links, perhaps with a new address.
func (r *Router) LinkUp(h *Health, now time.Time, link *Link) {
	r.reexamine(h, now, func(route Route) bool { return route.Link == link })
}

// PeerRails takes the receiver's rails anew, after one of its links has come up.
func (r *Router) PeerRails(h *Health, now time.Time, rails []wire.Rail) error {
	before := r.config.PeerRails
	if !slices.EqualFunc(before, rails, func(a, b wire.Rail) bool { return a.Name == b.Name && a.Transport == b.Transport }) {
		return wire.ProtocolErrorf("its rails are not those that it began with")
	}
	r.config.PeerRails = rails
	r.reexamine(h, now, func(route Route) bool { return before[route.Remote] != rails[route.Remote] })
	return nil
}

func (r *Router) reexamine(h *Health, now time.Time, changed func(Route) bool) {
	wasHome := r.choice.isHome(r.primary)
	r.choice.reexamine()
	if r.phase == running && (!wasHome || len(r.avoided) > 0 || len(r.wanted) > 0) {
		r.listWanted(now)
	}
	for _, route := range r.wanted {
		if changed(route.Route) {
			h.hasten(route.ID)
		}
	}
}

// Shun takes a route that works, but badly. It reports whether to Reset, which then moves
// the primary path from there to another of the device's routes.
func (r *Router) Shun(h *Health, route Route) bool {
	if r.phase != running || route != r.primary || !r.config.Failover {
		return false
	}
	for _, other := range r.BulkRoutes()[1:] {
		if facts := r.choice.factsOf(other); r.choice.promising(h, facts) {
			r.next = facts
			return true
		}
	}
	return false
}
