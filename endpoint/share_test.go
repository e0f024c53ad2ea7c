package endpoint_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/log"
	"weft/test/cluster/layout"
)

// striping describes two hosts that each have one device of several equal rails.
type striping struct {
	rdma                  bool
	rails, workers, comms int
	mbps                  int
	roundTrip             time.Duration
}

func (s striping) String() string {
	kind := "tcp"
	if s.rdma {
		kind = "rdma"
	}
	return fmt.Sprintf("%s rails=%d workers=%d comms=%d %dMbps %v", kind, s.rails, s.workers, s.comms, s.mbps, s.roundTrip)
}

var (
	twoSockets   = striping{rails: 2, comms: 1, mbps: 400, roundTrip: layout.ShortRoundTrip}
	twoByWorkers = striping{rails: 2, workers: 2, comms: 1, mbps: 400, roundTrip: layout.ShortRoundTrip}
	threeSockets = striping{rails: 3, comms: 3, mbps: 400, roundTrip: 2 * time.Millisecond}
	twoRDMA      = striping{rdma: true, rails: 2, comms: 1, mbps: 1000, roundTrip: layout.ShortRoundTrip}
	threeRDMA    = striping{rdma: true, rails: 3, comms: 3, mbps: 1000, roundTrip: layout.ShortRoundTrip}
)

// stripedJob has its comms send without end, from one host to the other.
type stripedJob struct {
	*fleet
	striping
	t       *testing.T
	streams []*fleetStream
}

func (s striping) start(t *testing.T) *stripedJob {
	cluster := &layout.Cluster{Cabling: layout.Switched, RoundTrip: s.roundTrip, Queue: 20 * time.Millisecond, MessageSize: len(fleetMemory)}
	for i, name := range []string{"alpha", "beta"} {
		h := &layout.Host{Name: name, Striped: true}
		for rail := range s.rails {
			address := netip.MustParsePrefix(fmt.Sprintf("10.%d.0.%d/24", rail, i+1))
			h.NICs = append(h.NICs, &layout.NIC{Host: h, Name: fmt.Sprint("eth", rail), Address: address, Mbps: s.mbps, RDMA: s.rdma, Segment: fmt.Sprint(rail)})
		}
		h.Chosen, cluster.Hosts = h.NICs[0], append(cluster.Hosts, h)
	}
	j := &stripedJob{fleet: newFleet(cluster, s.workers), striping: s, t: t}
	t.Cleanup(func() { require.NoError(t, j.close()) })
	for range s.comms {
		stream := j.newStream(j.Measured())
		stream.allowed, j.streams = math.MaxInt, append(j.streams, stream)
	}
	return j
}

// spoil changes what a rail delivers, and not what it claims.
func (j *stripedJob) spoil(rail int, fraction, loss float64) {
	link := j.out[j.Hosts[0].NICs[rail]]
	link.Mbps, link.Loss = int(fraction*float64(j.mbps)), loss
}

// speed returns what arrives in a span, as a multiple of what one sound rail can carry.
func (j *stripedJob) speed(span time.Duration) float64 {
	received := func() (messages int) {
		for _, s := range j.streams {
			messages += s.received
		}
		return messages
	}
	before, began := received(), j.clock.Now()
	j.pass(span)
	require.NoError(j.t, j.failure)
	return j.speedOf(received()-before, j.clock.Now()-began)
}

func (j *stripedJob) speedOf(messages int, took time.Duration) float64 {
	return float64(messages*j.MessageSize) * 8 / 1e6 / took.Seconds() / float64(j.mbps)
}

func (j *stripedJob) said() (lines []string) {
	for _, h := range j.Hosts {
		for _, line := range j.hosts[h].lines {
			if line.level > log.Info {
				lines = append(lines, line.text)
			}
		}
	}
	return lines
}

func (j *stripedJob) slowRoutes() (routes []string) {
	for _, rail := range j.hosts[j.Hosts[0]].engine.Snapshot().Rails {
		routes = append(routes, rail.SlowRoutes...)
	}
	return routes
}

func TestEqualRailsAreAllUsedInSilence(t *testing.T) {
	for _, s := range []striping{twoByWorkers, threeSockets, threeRDMA} {
		j := s.start(t)
		j.speed(time.Second / 4)
		assert.Greater(t, j.speed(time.Second), 0.95*float64(s.rails), s)
		assert.Empty(t, j.said(), s)
	}
}

// The primary path starts on rail 0.
func TestASlowRailGetsOnlyTheShareThatHelps(t *testing.T) {
	for _, c := range []struct {
		striping
		rail           int
		fraction, loss float64
		// least is a multiple of one sound rail's speed.
		least float64
	}{
		{twoSockets, 0, 0.01, 0, 0.9},
		{twoSockets, 1, 0.5, 0, 1.4},
		{twoByWorkers, 1, 0.1, 0, 1},
		{threeSockets, 1, 0.04, 0, 1.9},
		{threeSockets, 0, 1, 0.02, 2},
		{twoRDMA, 0, 0.01, 0, 0.9},
		{twoRDMA, 1, 0.5, 0, 1.4},
	} {
		t.Run(fmt.Sprint(c.striping, " rail=", c.rail, " speed=", c.fraction, " loss=", c.loss), func(t *testing.T) {
			j := c.start(t)
			j.speed(time.Second / 4)
			j.spoil(c.rail, c.fraction, c.loss)
			require.True(t, j.until(10*time.Second, func() bool { return len(j.said()) > 0 }), j.failure)
			j.speed(time.Second / 2)
			assert.Greater(t, j.speed(5*time.Second), c.least) // which includes a trial of a rail that rests
			require.Len(t, j.said(), 1)
			assert.Regexp(t, fmt.Sprintf(`eth%d is slow: it delivers [\d.]+ Mb/s, beside [\d.]+ [MG]b/s on `, c.rail), j.said()[0])
			require.Len(t, j.slowRoutes(), 1)
			assert.Regexp(t, fmt.Sprintf(`^beta \w*eth%d$`, c.rail), j.slowRoutes()[0])

			j.spoil(c.rail, 1, 0)
			require.True(t, j.until(20*time.Second, func() bool { return len(j.said()) > 1 }), j.failure)
			assert.Greater(t, j.speed(time.Second/2), 0.9*float64(c.rails))
			assert.Contains(t, j.said()[1], "is well again")
			assert.Empty(t, j.slowRoutes())
		})
	}
}

// steps has the first comm send in bursts, as a training job does. It returns the speed within those.
func (j *stripedJob) steps(count int) float64 {
	random, stream := rand.New(rand.NewPCG(1, 0)), j.streams[0]
	var took time.Duration
	for range count {
		began := j.clock.Now()
		stream.allowed = stream.sent + ncclWindow
		require.True(j.t, j.until(time.Minute, stream.idle), j.failure)
		took += j.clock.Now() - began
		j.pass(time.Duration(100+random.IntN(200)) * time.Millisecond)
	}
	return j.speedOf(count*ncclWindow, took)
}

func TestASlowRailIsFoundBetweenAJobsPauses(t *testing.T) {
	for _, s := range []striping{twoSockets, twoRDMA} {
		for _, fraction := range []float64{0.1, 0.01} {
			j := s.start(t)
			j.spoil(1, fraction, 0)
			j.steps(50)
			assert.Greater(t, j.steps(150), 0.9, "%v at %v", s, fraction)
			assert.Len(t, j.said(), 1, "%v at %v", s, fraction)
		}
	}
}

func TestSmallMessagesLeaveASlowRail(t *testing.T) {
	j := twoSockets.start(t)
	j.spoil(0, 0.01, 0)
	require.True(t, j.until(10*time.Second, func() bool { return len(j.said()) > 0 }), j.failure)
	// This comm begins on the slow rail, and measures nothing itself.
	j.streams[0].allowed = j.streams[0].sent
	small := j.newStream(j.Measured())
	small.size, small.allowed = 16<<10, math.MaxInt
	j.pass(time.Second)
	before := j.out[j.Hosts[0].NICs[1]].Carried
	j.pass(time.Second / 10)
	assert.Greater(t, j.out[j.Hosts[0].NICs[1]].Carried-before, 1<<20)
	assert.Len(t, j.said(), 1)
}
