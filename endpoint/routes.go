package endpoint

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"weft/internal/control"
)

const (
	// A route that failed is held out for firstHold, and twice as long each
	// time that it fails again before it has been calm.
	firstHold   = 2 * time.Second
	longestHold = 2 * time.Minute
	calmAfter   = 10 * time.Minute

	// After its hold, one comm at a time tries it this often.
	scoutEvery         = time.Second
	scoutUnprovenEvery = 5 * time.Second
)

// route pairs one of this host's rails with one of the peer's.
type route struct {
	peer     control.Peer
	rail     *rail
	peerRail string
	// peerIndex is the rail's place in the peer's terms for this comm.
	peerIndex int
	// standbys counts its ends that are on a standby, for this comm.
	standbys int
}

func (r route) String() string { return r.rail.info.Name + " -> " + r.peerRail }

func (r route) key() route {
	r.peerIndex, r.standbys = 0, 0
	return r
}

// health is what all comms have learnt of a route that has failed.
type health struct {
	down     bool
	failures int // after it had worked
	failedAt time.Time
	scoutAt  time.Time
}

// routeBook remembers failed routes, so that one fault gives one message and
// other comms need not find it again.
type routeBook struct {
	engine *Engine
	mu     sync.Mutex
	of     map[route]*health
	heard  map[route]hearing
	told   map[route]telling
}

// telling is what has been said of a route that is out: that comms go round it, or wait for it.
type telling struct {
	since time.Time
	waits bool
}

func (b *routeBook) usable(r route) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.of[r.key()]
	return !r.rail.linkDown.Load() && (h == nil || !h.down)
}

// proven reports whether a failed route had worked before.
func (b *routeBook) proven(r route) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.of[r.key()]
	return h != nil && h.failures > 0
}

// markDown holds a route out. If that is news of a route that had worked, it
// returns how often this has happened lately.
func (b *routeBook) markDown(r route, hadWorked bool, since time.Time) (failures int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, h := b.engine.now(), b.of[r.key()]
	if h == nil {
		h = &health{}
		b.of[r.key()] = h
	}
	wasDown := h.down
	h.down = true
	switch {
	case wasDown:
	case hadWorked:
		if now.Sub(h.failedAt) > calmAfter {
			h.failures = 0
		}
		h.failures++
		h.failedAt, h.scoutAt = since, now.Add(min(firstHold<<min(h.failures-1, 16), longestHold))
		return h.failures
	default:
		h.scoutAt = now.Add(scoutEvery)
	}
	return 0
}

// markUp returns a route to use, and reports whether that is news, and how long it
// was out. It is not if nothing was said of its failure, or if it keeps failing.
func (b *routeBook) markUp(r route) (isNews bool, lasted time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	told, isNews := b.told[r.key()]
	delete(b.told, r.key())
	if h := b.of[r.key()]; h != nil {
		if h.down && h.failures > 0 {
			told.since, isNews = h.failedAt, h.failures == 1
		}
		h.down = false
	}
	return isNews, b.engine.now().Sub(told.since)
}

// forgetUnproven lets a route that has never worked be tried afresh.
func (b *routeBook) forgetUnproven(r route) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if h := b.of[r.key()]; h != nil && h.failures == 0 {
		h.down = false
	}
}

// claimWait reports whether the caller is the one to say that comms wait for r.
func (b *routeBook) claimWait(r route) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	h, before := b.of[r.key()], b.told[r.key()]
	b.told[r.key()] = telling{cmp.Or(before.since, b.engine.now()), true}
	return !before.waits && (h == nil || h.failures == 0 || worthALine(h.failures))
}

// claimDetour reports whether the caller is the one to say that comms go round r,
// which failed before any had used it.
func (b *routeBook) claimDetour(r route) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, told := b.told[r.key()]
	if h := b.of[r.key()]; told || h != nil && h.failures > 0 {
		return false
	}
	b.told[r.key()] = telling{since: b.engine.now()}
	return true
}

// hearing is the last time that a route brought anything, and to which comm.
type hearing struct {
	at   time.Time
	comm uint64
}

func (b *routeBook) markHeard(r route, comm uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.heard[r.key()] = hearing{b.engine.now(), comm}
}

// servesOthers reports whether another comm has heard something over r since
// this one's silence could have begun.
func (b *routeBook) servesOthers(r route, comm uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.heard[r.key()]
	return last.comm != comm && b.engine.now().Sub(last.at) < probePatience*2/3
}

// claimScout reports whether the caller is the one to try a failed route now.
func (b *routeBook) claimScout(r route) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, h := b.engine.now(), b.of[r.key()]
	if h == nil || r.rail.linkDown.Load() || now.Before(h.scoutAt) {
		return false
	}
	if h.scoutAt = now.Add(scoutEvery); h.failures == 0 {
		h.scoutAt = now.Add(scoutUnprovenEvery)
	}
	return true
}

// verdict says in a few words why a route is out of use.
func (b *routeBook) verdict(r route, peerLinkDown bool) string {
	switch {
	case r.rail.linkDown.Load():
		return fmt.Sprintf("%v (the local link is down)", r)
	case peerLinkDown:
		return fmt.Sprintf("%v (the peer's link is down)", r)
	case b.usable(r):
		return fmt.Sprintf("%v (not tried)", r)
	}
	return fmt.Sprintf("%v (failed)", r)
}
