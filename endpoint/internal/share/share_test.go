package share

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
)

const (
	sampleTime = 125 * time.Millisecond
	fast       = 50e6 // bytes a second
	packetSize = 1448
)

func eachSeed(t *testing.T, test func(random *rand.Rand)) {
	t.Helper()
	for seed := range uint64(50) {
		if test(rand.New(rand.NewPCG(seed, 0))); t.Failed() {
			t.Fatal("seed ", seed)
		}
	}
}

// device is a sender whose messages finish in order. Each route is given bytes in proportion
// to its limit, and all wait for the one that takes longest.
type device struct {
	judge        *Judge
	speeds, loss []float64
	// edit changes a sample before the judge sees it.
	edit func(*Sample)
	now  time.Time
	news []Finding
}

func newDevice(ratedMbps ...int) *device {
	d := &device{loss: make([]float64, len(ratedMbps)), edit: func(*Sample) {}, now: time.Unix(1e9, 0)}
	var routes []*Route
	for _, mbps := range ratedMbps {
		routes, d.speeds = append(routes, NewRoute(mbps)), append(d.speeds, fast)
	}
	d.judge = NewJudge(routes)
	return d
}

// run returns the mean speed, as a multiple of fast.
func (d *device) run(span time.Duration) float64 {
	var total float64
	for range span / sampleTime {
		var longest float64
		for i, r := range d.judge.Routes() {
			longest = max(longest, r.Limit()/d.speeds[i])
		}
		sample := Sample{Messages: 10}
		for i, r := range d.judge.Routes() {
			bytes, load := r.Limit()/longest*sampleTime.Seconds(), r.Limit()/d.speeds[i]/longest
			sample.Routes = append(sample.Routes, Reading{
				Bytes: int(bytes), Busy: scale(sampleTime, load), Awaited: load > 0.9,
				Packets: int(bytes / packetSize), Retransmits: int(d.loss[i] * bytes / packetSize),
			})
			total += bytes
		}
		d.edit(&sample)
		d.now = d.now.Add(sampleTime)
		d.news = append(d.news, d.judge.Add(d.now, &sample)...)
	}
	return total / span.Seconds() / fast
}

func TestASlowRouteIsLimitedReportedAndTakenBack(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) {
		routes := 2 + random.IntN(3)
		d, slow, sound := newDevice(make([]int, routes)...), random.IntN(routes), float64(routes-1)
		fraction := []float64{0.5, 0.25, 0.1, 0.04, 0.01}[random.IntN(5)]
		d.speeds[slow] *= fraction
		d.run(2 * time.Second)
		least := 0.9 * sound
		if fraction == 0.5 {
			least = sound + 0.2
		}
		assert.Greater(t, d.run(time.Minute), least, "one of %d at %v", routes, fraction)
		require.Len(t, d.news, 1, "one of %d at %v", routes, fraction)
		assert.Equal(t, Finding{Route: slow, Beside: d.news[0].Beside, Slow: true, Rate: d.news[0].Rate, BesideRate: d.news[0].BesideRate, Packets: d.news[0].Packets}, d.news[0])
		assert.InEpsilon(t, fraction*fast, d.news[0].Rate, 0.05)
		assert.InEpsilon(t, fast, d.news[0].BesideRate, 0.05)

		d.speeds[slow] = fast
		d.run(longestRest + 3*time.Second)
		assert.InDelta(t, routes, d.run(time.Second), 0.01)
		require.Len(t, d.news, 2)
		assert.False(t, d.news[1].Slow)
	})
}

func TestARouteThatKeepsToItsRatingIsLimitedInSilence(t *testing.T) {
	d := newDevice(1000, 100)
	d.speeds[1] /= 10
	d.run(2 * time.Second)
	assert.Greater(t, d.run(time.Minute), 0.95)
	assert.Empty(t, d.news)
}

// So it is with a route that stays inside the host, beside one that does not.
func TestARouteAtItsRatingIsNotSlowBesideOneAboveIt(t *testing.T) {
	d := newDevice(400, 400)
	d.speeds[0] *= 10
	d.run(time.Minute)
	assert.Empty(t, d.news)
}

func TestLossIsNewsOnlyOnOneRoute(t *testing.T) {
	d := newDevice(0, 0)
	d.loss = []float64{0.02, 0.02}
	d.run(time.Minute)
	assert.Empty(t, d.news)

	d.loss[0] = 0
	assert.InDelta(t, 2, d.run(time.Minute), 0.01)
	require.Len(t, d.news, 1)
	assert.True(t, d.news[0].OnlyLossy)
	assert.InEpsilon(t, 0.02, float64(d.news[0].Retransmits)/float64(d.news[0].Packets), 0.05)
}

func TestALackOfCoresIsNoNews(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) {
		d, byWorkers := newDevice(0, 0), random.IntN(2) == 0
		// A socket runs dry while a thread waits for a core. A worker's stopwatch runs on.
		d.edit = func(s *Sample) {
			for i := range s.Routes {
				if s.ByWorkers = byWorkers; !byWorkers {
					s.Routes[i].Busy = scale(s.Routes[i].Busy, 0.7)
				}
			}
		}
		for range 50 {
			d.speeds = []float64{fast, fast}
			d.run(2 * time.Second)
			d.speeds[random.IntN(2)] *= 0.05 + 0.3*random.Float64()
			d.run(time.Duration(1+random.IntN(6)) * sampleTime)
		}
		assert.Empty(t, d.news)
	})
}

func TestAStoppedPeerIsNoNews(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) {
		d := newDevice(0, 0)
		for range 20 {
			// One route had delivered its part when the peer stopped.
			stuck := random.IntN(2)
			d.edit = func(s *Sample) {
				clear(s.Routes)
				s.Routes[stuck] = Reading{Busy: sampleTime, Pending: 1 << 20, Awaited: true}
			}
			d.run(time.Duration(1+random.IntN(100)) * sampleTime)
			d.edit = func(*Sample) {}
			d.run(time.Second)
			assert.InDelta(t, 2, d.run(time.Second), 0.01)
		}
		assert.Empty(t, d.news)
	})
}

func TestARouteThatComesAndGoesMakesFewLines(t *testing.T) {
	d := newDevice(0, 0)
	for range 100 {
		d.speeds[1] = fast / 10
		d.run(5 * time.Second)
		d.speeds[1] = fast
		d.run(10 * time.Second)
	}
	assert.InDelta(t, 7, len(d.news), 4)
}

func TestOneRouteIsAlwaysFullWhateverIsMeasured(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) {
		d := newDevice(0, 100, 400)
		some := func(mostBits int) int { return random.IntN(1 << random.IntN(mostBits)) }
		d.edit = func(s *Sample) {
			s.Unqueued, s.Late, s.Stalled = some(4), some(2) > 0, some(2) > 0
			for i := range s.Routes {
				s.Routes[i] = Reading{
					Bytes: some(30), Busy: time.Duration(some(30)), Delay: time.Duration(some(30)),
					Packets: some(12), Retransmits: some(6), Awaited: some(4) > 0,
				}
			}
		}
		for range 500 {
			d.run(sampleTime)
			require.True(t, slices.ContainsFunc(d.judge.Routes(), func(r *Route) bool { return r.Limit() == Full }))
			for _, r := range d.judge.Routes() {
				require.True(t, r.Limit() >= 0 && r.Limit() <= Full, r.Limit())
			}
		}
	})
}

func TestAQuotaKeepsARouteToItsLimit(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) {
		routes, limit := []*Route{NewRoute(0), NewRoute(0), NewRoute(0), NewRoute(0)}, sliver+0.9*random.Float64()
		routes[0].limit.value, routes[1].limit.value = limit, 0
		var quota Quota
		quota.Follow(routes)
		var carried [4]float64
		for range 5000 {
			for route := range routes {
				if size := 32<<10 + random.IntN(32<<10); quota.Admits(route) {
					quota.Book(route, size)
					carried[route] += float64(size)
				}
			}
		}
		assert.InEpsilon(t, limit, carried[0]/carried[2], 0.05)
		assert.Zero(t, carried[1])
	})
}

func TestAStopwatchCountsOnlyTheTimeWithPiecesUnderWay(t *testing.T) {
	at := time.UnixMilli
	var w Stopwatch
	w.Posted(at(100), 1000)
	w.Posted(at(100), 1000)
	w.Delivered(at(110))
	w.Delivered(at(130))
	assert.Equal(t, Reading{Bytes: 2000, Busy: 30 * time.Millisecond, Delay: 20 * time.Millisecond, Awaited: true}, w.Take(at(200)))
	w.Posted(at(250), 500)
	assert.Equal(t, Reading{Busy: 50 * time.Millisecond, Pending: 500, Awaited: true}, w.Take(at(300)))
}

func TestASocketIsAwaitedOnlyForWhatTheNetworkHolds(t *testing.T) {
	take := func(delivery transport.Delivery, awaited uint64) Reading {
		var s Socket
		s.Posted(3, 1000)
		s.Posted(5, 1000)
		delivery.Busy = sampleTime
		return s.Take(delivery, awaited, 0)
	}
	assert.True(t, take(transport.Delivery{Pending: 1500}, 4).Awaited)
	assert.False(t, take(transport.Delivery{Pending: 1000}, 4).Awaited, "only a later send's piece is left")
	assert.Equal(t, Reading{Pending: 1500}, take(transport.Delivery{Pending: 1500, WindowLimited: sampleTime}, 4), "the receiver does not read")
	assert.True(t, take(transport.Delivery{Pending: 1500, WindowLimited: sampleTime, Retransmits: 1}, 4).Awaited, "a gap fills the window")
}
