package endpoint

// A sender that has several routes measures them, and keeps to the limits that package
// share sets. A sender that has one does none of this.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/route"
	"weft/endpoint/internal/share"
	"weft/endpoint/transport"
	"weft/internal/log"
)

// shares is a sender's account of the routes that carry its pieces. It lasts until a reset.
type shares struct {
	routes      []route.Route // in the judge's order
	judge       *share.Judge  // guarded by the shareTable's lock
	quota       share.Quota
	stopwatches []share.Stopwatch
	sample      share.Sample
	awaited     flow.Awaited // at the last sample
	first       int          // the route whose workers are preferred
	// resetIsDear is for a shared endpoint, whose fence may end other comms' paths too.
	resetIsDear bool
}

// gauge measures one of those paths.
type gauge struct {
	route int
	// A path that streams has a meter and a socket. Any other has its route's stopwatch.
	meter     transport.DeliveryMeter
	socket    share.Socket
	stopwatch *share.Stopwatch
	// delivery belongs to the slow timer.
	delivery transport.Delivery
}

func (s *SendComm) newSharesLocked() *shares {
	routes := slices.SortedFunc(slices.Values(s.bulk.routes), func(a, b route.Route) int { return cmp.Compare(a.Local, b.Local) })
	sh := &shares{routes: routes, stopwatches: make([]share.Stopwatch, len(routes))}
	sh.sample.Routes = make([]share.Reading, len(routes))
	// A rail that its own host throttles is slow, so it counts with its link's speed.
	ratedMbps := make([]int, len(routes))
	for i, r := range routes {
		ratedMbps[i] = cmp.Or(s.router.SlowerPeerMbps(r), s.rails[r.Local].Info.SpeedMbps)
	}
	s.engine.totals.shares.join(sh, ratedMbps)
	return sh
}

// gaugeLocked follows the coming up of a path.
func (s *SendComm) gaugeLocked(p *path) {
	if p.purpose == route.Primary && len(s.bulk.routes) > 1 {
		s.bulk.shares = s.newSharesLocked()
		_, s.bulk.shares.resetIsDear = p.backend.(transport.Sharer)
	}
	sh := s.bulk.shares
	if sh == nil || p.state != up || p.purpose != route.Bulk && (p.purpose != route.Primary || s.bulk.streams) {
		return
	}
	p.gauge = &gauge{route: slices.Index(sh.routes, p.timing.Route)}
	if p.streamer == nil {
		p.gauge.stopwatch = &sh.stopwatches[p.gauge.route]
	} else {
		p.gauge.meter, _ = p.backend.(transport.DeliveryMeter)
	}
}

// isHeldBackLocked reports whether p must leave the next piece to another path.
func (s *SendComm) isHeldBackLocked(p *path) bool {
	if s.isLimitedLocked(p) && !s.bulk.shares.quota.Admits(p.gauge.route) {
		return true
	}
	// A path that has room for many pieces would otherwise take them however slowly it delivers.
	return p.pieces > 1 && slices.ContainsFunc(s.paths, func(other *path) bool {
		return other.pieces < p.pieces-1 && s.isFullLocked(other) && s.carriesLocked(other)
	})
}

func (s *SendComm) isFullLocked(p *path) bool {
	return p.gauge == nil || s.bulk.shares == nil || s.bulk.shares.quota.IsFull(p.gauge.route)
}

// isLimitedLocked reports whether p's route has a limit, and a path on one without can take the rest.
func (s *SendComm) isLimitedLocked(p *path) bool {
	if s.isFullLocked(p) {
		return false
	}
	// A slow route is idle, so its paths come up first. One beside the primary path is worth the wait.
	home := s.bulk.routes[0]
	mayWait := s.bulk.shares.quota.IsFull(slices.Index(s.bulk.shares.routes, home))
	return slices.ContainsFunc(s.paths, func(other *path) bool {
		return s.isFullLocked(other) && s.carriesLocked(other) || mayWait && other.state == dialing && other.purpose == route.Bulk && other.timing.Route == home
	})
}

// bookLocked counts a piece that p has taken.
func (s *SendComm) bookLocked(p *path, size int) {
	if g := p.gauge; g.stopwatch != nil {
		g.stopwatch.Posted(s.engine.now(), size)
	} else {
		g.socket.Posted(s.flow.Placed(), size)
	}
	if quota := &s.bulk.shares.quota; quota.Limits() {
		quota.Book(p.gauge.route, size)
		s.passOnLocked()
	}
}

// passOnLocked follows a change in which routes may take the next piece.
func (s *SendComm) passOnLocked() {
	if s.flow.HasPieces() {
		s.schedulePathsLocked(1)
	}
}

// measureRoutes gives the judge a sample. Asking a meter can wait for a worker's copy, so the
// comm is unlocked meanwhile.
func (s *SendComm) measureRoutes() {
	var sh *shares
	s.locked(func() {
		if sh = s.bulk.shares; sh == nil {
			return
		}
		if sh.sample.Messages == 0 && !s.flow.IsWriting() {
			s.engine.totals.shares.follow(sh)
			s.leaveSlowRouteLocked(sh)
			sh = nil
			return
		}
		for _, p := range s.paths {
			if p.gauge != nil && p.gauge.meter != nil && p.state == up {
				s.metered = append(s.metered, p)
			}
		}
	})
	if sh == nil {
		return
	}
	for _, p := range s.metered {
		p.gauge.delivery = p.gauge.meter.Delivery()
	}
	s.locked(func() {
		if s.bulk.shares == sh && s.life.isOpen() {
			s.judgeLocked(sh)
		}
	})
	clear(s.metered)
	s.metered = s.metered[:0]
}

func (s *SendComm) judgeLocked(sh *shares) {
	now, sample := s.engine.now(), &sh.sample
	for i := range sh.stopwatches {
		sample.Routes[i] = sh.stopwatches[i].Take(now)
	}
	awaited := s.flow.Awaited()
	for _, p := range s.metered {
		sample.Routes[p.gauge.route].Merge(p.gauge.socket.Take(p.gauge.delivery, awaited.Piece, p.pieces))
	}
	sample.ByWorkers = s.bulk.workersUp > 0 && !s.bulk.streams
	late := awaited.Found && !slices.ContainsFunc(sample.Routes, func(r share.Reading) bool { return r.Awaited })
	sample.Late, sample.Stalled, sh.awaited = late, late && sample.Late && awaited == sh.awaited && !awaited.Unposted, awaited
	for _, finding := range s.engine.totals.shares.add(sh, now) {
		s.reportShare(sh, finding)
	}
	sample.Messages, sample.Unqueued = 0, 0
	// Under a light load only the first workers are used, so the routes take turns to be first.
	sh.first = (sh.first + 1) % len(sh.routes)
	s.passOnLocked()
	s.leaveSlowRouteLocked(sh)
}

// leaveSlowRouteLocked resets the comm if that moves its primary path off a slow route, or
// takes back the pieces that clog one.
func (s *SendComm) leaveSlowRouteLocked(sh *shares) {
	if !s.failover || !s.primaryIsUpLocked() {
		return
	}
	primary, next := slices.Index(sh.routes, s.bulk.routes[0]), slices.Index(sh.routes, s.bulk.routes[1])
	var reset bool
	switch {
	case !sh.quota.IsSlow(primary):
		if reset = !sh.resetIsDear && slices.ContainsFunc(s.paths, s.isCloggedLocked); reset {
			s.router.KeepPrimary()
		}
	case !sh.quota.IsSlow(next) && (!sh.resetIsDear || sh.quota.Rests(primary)):
		s.routeLocked(func(health *route.Health, _ time.Time) { reset = s.router.Shun(health, sh.routes[primary]) })
	}
	if reset {
		s.resetLocked()
	}
}

func (s *SendComm) isCloggedLocked(p *path) bool {
	sh := s.bulk.shares
	return s.flow.IsWriting() && s.isLimitedLocked(p) && sh.quota.IsSlow(p.gauge.route) && sh.quota.Rests(p.gauge.route) &&
		sh.sample.Routes[p.gauge.route].Clogged()
}

func (s *SendComm) reportShare(sh *shares, f share.Finding) {
	r, config := sh.routes[f.Route], &s.engine.config
	rates := fmt.Sprintf("it delivers %s, beside %s on %v", log.BitRate(f.Rate), log.BitRate(f.BesideRate), sh.routes[f.Beside])
	if !f.Slow {
		line := fmt.Sprintf("route %v is well again: %s", r, rates)
		s.log(log.Recovery, line)
		config.Alert.Alertf(log.Recovery, fmt.Sprint("well ", s.peer.Host, " ", r), "recovered: from %s to %s, %s", config.Host, s.peer.Host, line)
		return
	}
	if f.Retransmits > 0 {
		rates += fmt.Sprintf("; %d of its %d packets were retransmits", f.Retransmits, f.Packets)
	}
	verdict := "slow"
	if f.OnlyLossy {
		verdict = "lossy"
	}
	line := fmt.Sprintf("route %v is %s: %s. It now carries only what helps. Check the cables, switch ports and error counters of %s here and of %s on %s",
		r, verdict, rates, r.Link.Name, r.PeerRail, s.peer.Host)
	s.log(log.Warn, line)
	config.Alert.Alertf(log.Warn, fmt.Sprint("slow ", s.peer.Host, " ", r), "%s rail: from %s to %s, %s", verdict, config.Host, s.peer.Host, line)
}
