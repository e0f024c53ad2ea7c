package share

// The Judge works in rounds. At the end of each it compares every route with the
// fastest of those that are Full. A route that was busy for longer than that one has
// kept it waiting. On long links all are always busy, and then the delay tells.

import (
	"slices"
	"time"
)

const (
	// period is a little less than the time between a comm's samples.
	period = 100 * time.Millisecond
	// tick is the step of the kernel's clock, at its usual rate.
	tick = 4 * time.Millisecond
	// A round needs this much busy time for that clock to measure, or else so many bytes that
	// the routes are plainly fast.
	leastBusy   = 40 * time.Millisecond
	plentyBytes = 64 << 20
	// resendTimeout is the least for which TCP waits before it sends a lone packet again.
	resendTimeout = 200 * time.Millisecond
	// leastDelay is the noise that scheduling adds to a delay.
	leastDelay = 2 * time.Millisecond
)

// Judge compares the routes that a device has to one host.
type Judge struct {
	routes  []*Route
	tallies []tally
	latest  []tally // of the last round that tells of each route
	round   round
	// periodBegan is when the samples that ran side by side began to come.
	periodBegan time.Time
}

// round counts what concerns no single route.
type round struct {
	began                    time.Time
	messages, unqueued, late int
	byWorkers                bool
}

// NewJudge returns a judge of routes, which other judges may have too.
func NewJudge(routes []*Route) *Judge {
	return &Judge{routes: routes, tallies: make([]tally, len(routes)), latest: make([]tally, len(routes))}
}

// Routes returns the routes, in the order of a Sample's readings.
func (j *Judge) Routes() []*Route {
	// The route that was Full may belong to another judge only.
	if !slices.ContainsFunc(j.routes, func(r *Route) bool { return r.Limit() == Full }) {
		for _, r := range j.routes {
			r.limit = limit{value: Full}
		}
	}
	return j.routes
}

// Add takes one comm's sample, and returns the news, if it ends a round that has any.
func (j *Judge) Add(now time.Time, sample *Sample) (news []Finding) {
	j.round.messages, j.round.unqueued = j.round.messages+sample.Messages, j.round.unqueued+sample.Unqueued
	j.round.byWorkers = j.round.byWorkers || sample.ByWorkers
	late := sample.Late
	for i, reading := range sample.Routes {
		// The receiver's acknowledgements are lost on a lossy route too, and then it only seems late.
		if sample.Late && j.routes[i].Limit() > 0 && j.isLossy(i) {
			if late, reading.Awaited = false, true; sample.Stalled {
				reading.Busy = max(reading.Busy, resendTimeout)
			}
		}
		j.tallies[i].addReading(reading)
	}
	if late {
		j.round.late++
	}
	if now.Sub(j.periodBegan) < period {
		return nil
	}
	j.periodBegan = now
	for i, r := range j.Routes() {
		t := &j.tallies[i]
		t.endPeriod()
		// A route that is known to be slow gets no time to deliver its piece.
		if r.limit.wake(now); r.Slow() && r.Limit() > 0 && r.Limit() < Full && t.isStuck() && t.span > 2*period {
			r.limit.rest(now, max(r.limit.lastRest, usualRest))
		}
	}
	if j.roundIsOver() {
		news = j.endRound(now)
	}
	return news
}

func (j *Judge) isLossy(route int) bool {
	other := j.bestBut(route)
	return other >= 0 && j.latest[route].lossBeyond(&j.latest[other]) >= slightLoss
}

// roundIsOver waits for a route that delivers nothing. So a stopped peer makes one round, however long it stops.
func (j *Judge) roundIsOver() (over bool) {
	for i := range j.tallies {
		t := &j.tallies[i]
		if t.isStuck() && j.routes[i].Limit() > 0 {
			return false
		}
		over = over || t.span >= leastBusy || t.bytes >= plentyBytes
	}
	return over
}

func (j *Judge) endRound(now time.Time) (news []Finding) {
	// A Full route that has been given nothing is taken to be as fast as it was.
	for i, r := range j.routes {
		if j.tallies[i].delivered() || r.Limit() < Full {
			j.latest[i] = j.tallies[i]
		}
	}
	for i, r := range j.routes {
		other := j.bestBut(i)
		if other < 0 || !j.tallies[i].delivered() {
			continue
		}
		c := j.compare(now, i, other)
		if finding, isNews := r.verdict.weigh(c, r.Limit()); isNews {
			finding.Route, finding.Beside = i, other
			news = append(news, finding)
		}
		r.limit.adjust(now, c, r.Slow())
	}
	clear(j.tallies)
	j.round = round{began: now}
	return news
}

// bestBut returns the route to compare one with: the fastest other, and a Full one if there
// is any. It is -1 if no other has been measured.
func (j *Judge) bestBut(route int) int {
	best, bestIsFull := -1, false
	for i, r := range j.routes {
		t, isFull := &j.latest[i], r.Limit() == Full
		if i != route && t.delivered() && (best < 0 || isFull && !bestIsFull || isFull == bestIsFull && t.rate() > j.latest[best].rate()) {
			best, bestIsFull = i, isFull
		}
	}
	return best
}

// expected is how fast r should be, as a fraction of best.
func expected(r, best *Route) float64 {
	if r.ratedMbps <= 0 || r.ratedMbps >= best.ratedMbps {
		return 1
	}
	return float64(r.ratedMbps) / float64(best.ratedMbps)
}

// comparison is one round of a route, beside that of the fastest.
type comparison struct {
	own, best *tally
	// share and speed are fractions of the fastest route's.
	share, speed float64
	// due is the fraction that their links' ratings promise, and health how much of that the route delivers.
	due, health float64
	// lag is how many times as long the route took, if it kept the fastest waiting, and otherwise zero.
	lag float64
	// byDelay says that lag compares delays, which swing more widely than busy times.
	byDelay bool
	// saturated says that both routes had more to send than they could.
	saturated bool
	// noisy says that a lack of cores may have made the route seem slow.
	noisy bool
}

func (j *Judge) compare(now time.Time, route, fastest int) comparison {
	own, best := &j.latest[route], &j.latest[fastest]
	c := comparison{own: own, best: best, share: float64(own.bytes) / float64(best.bytes), speed: own.rate() / best.rate()}
	c.due = expected(j.routes[route], j.routes[fastest])
	// A link that holds the traffic up is never idle.
	c.noisy = j.round.byWorkers || own.span < scale(now.Sub(j.round.began), 0.9)
	// The rate of a route that several comms use now and then reads too high, so the rating counts too.
	c.health = max(own.wallRate()/best.wallRate()/c.due, j.routes[route].ofRating(own.wallRate()))
	if own.awaited <= j.round.late || j.routes[fastest].Limit() < Full {
		return c
	}
	// The more a route carries, the more waiting it is worth.
	tolerance := 1.05 + min(c.share, 1)/4
	queued := 2*j.round.unqueued <= j.round.messages
	// In this round the fastest may have had nothing to do.
	switch bestBusy := j.tallies[fastest].busy; {
	case own.busy > scale(bestBusy, tolerance)+tick && c.speed < margin:
		c.lag = float64(own.busy) / float64(max(bestBusy, tick))
	case !queued && own.delay() > scale(best.delay(), tolerance+0.25)+leastDelay:
		c.lag, c.byDelay = float64(own.delay())/float64(max(best.delay(), leastDelay)), true
	}
	// Where paths take many pieces at once, the queue is on the route.
	c.saturated = (queued || own.delay() > scale(best.delay(), 1.5)) && own.busy > scale(best.busy, 0.8)
	return c
}
