package endpoint_test

// When a comm leaves the route that NCCL chose, and when it returns.

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/wire"
)

var rdmaWithStandby = shape{deviceRails: 1, standbys: 1}

// oneByOne is steady traffic, of about 200 messages a second.
func oneByOne(count, size int) plan {
	return plan{sizes: slices.Repeat([]int{size}, count), lateReceives: true, protocols: withLL128}
}

// pauses runs several comms, and returns how long each went without a message, in gaps of over 300 ms.
func (s *scenario) pauses(span time.Duration, comms ...*traffic) (paused []time.Duration) {
	paused = make([]time.Duration, len(comms))
	received, at := make([]int, len(comms)), slices.Repeat([]time.Time{s.now}, len(comms))
	end := s.now.Add(span)
	s.until(2*span, func() bool {
		for i, c := range comms {
			require.NoError(s.t, errors.Join(c.stepSender(s.random), c.stepReceiver(s.random)))
			if c.received != received[i] || c.finished() || !s.now.Before(end) {
				if gap := s.now.Sub(at[i]); gap > 300*time.Millisecond {
					paused[i] += gap
				}
				received[i], at[i] = c.received, s.now
			}
		}
		return !s.now.Before(end)
	})
	return paused
}

func losing(kind transport.EventKind) func(transport.Event) []transport.Event {
	return func(event transport.Event) []transport.Event {
		if event.Kind == kind {
			return nil
		}
		return []transport.Event{event}
	}
}

func (s *scenario) loseLargePacketsAtHome() {
	s.b.rails[0].Tamper(losing(transport.Landed))
	s.a.rails[0].Tamper(losing(transport.Completed))
}

func at(address string, speedMbps int) wire.Attachment {
	return wire.Attachment{Address: netip.MustParsePrefix(address), SpeedMbps: speedMbps}
}

const overSmall = 20 << 10

func TestCommsDoNotLeadEachOtherBackIntoABlackHole(t *testing.T) {
	s := planScenario(t, rdmaWithStandby, oneByOne(1500, overSmall))
	comms := []*traffic{s.traffic}
	for range 2 {
		s.restart(oneByOne(1500, overSmall))
		require.NoError(t, s.connect(s.random, s.settle))
		comms = append(comms, s.traffic)
	}
	s.loseLargePacketsAtHome()
	for i := range comms {
		s.pauses(400*time.Millisecond, comms[:i+1]...)
	}
	assert.Less(t, slices.Max(s.pauses(15*time.Second, comms...)), 4*time.Second)
	require.Len(t, s.a.alerts, 1)
	assert.Contains(t, s.a.alerts[0], "MTU black hole")
}

func TestABlackHoleGetsItsChanceBeforeTCPOnlyOnce(t *testing.T) {
	s := planScenario(t, rdmaHost, oneByOne(3000, overSmall))
	s.loseLargePacketsAtHome()
	assert.InDelta(t, (simOutage / 2).Seconds(), s.pauses(simOutage*6/10, s.traffic)[0].Seconds(), 0.5)
	assert.Less(t, s.pauses(12*time.Second, s.traffic)[0], 3*time.Second)
}

func TestANewCommStaysAwayWhereOnlyNewConnectionsFail(t *testing.T) {
	s := planScenario(t, rdmaWithStandby, oneByOne(4000, 8))
	old := s.traffic
	s.a.rails[0].Tamper(losing(transport.Up))
	s.restart(oneByOne(4000, 8))
	assert.Less(t, s.pauses(15*time.Second, old, s.traffic)[1], 2500*time.Millisecond)
	assert.Len(t, s.a.alerts, 1)
}

func TestALaterFailureIsReportedIfItLeadsElsewhere(t *testing.T) {
	s := planScenario(t, shape{deviceRails: 1, standbys: 1, fallbacks: 1, grouped: true}, oneByOne(6000, 8))
	flap := func(down time.Duration) []string {
		s.a.alerts = nil
		s.a.setLink(0, false)
		s.run(time.Second)
		s.a.setLink(0, true)
		s.run(down)
		return s.a.alerts
	}
	assert.Len(t, flap(3*time.Second), 2)
	assert.Empty(t, flap(5*time.Second), "the same again")
	s.a.setLink(1, false)
	alerts := flap(9 * time.Second)
	require.Len(t, alerts, 3)
	assert.Regexp(t, "^failed over.* Speed: TCP", alerts[0])
	assert.Regexp(t, "^failed over.* by a0 -> b1", alerts[1], "when the link is back, and its route still held out")
	assert.Regexp(t, "^recovered", alerts[2])
}

func TestACommComesHomeWhenTheKernelsRouteFollowsTheLink(t *testing.T) {
	s := unconnected(t, withStandby, oneByOne(9000, 8))
	for i, h := range s.hosts() {
		h.rails[0].SetAttachment(at(fmt.Sprintf("10.%d.0.1/24", i+1), 100_000))
		h.rails[1].SetAttachment(at(fmt.Sprintf("10.9.0.%d/24", i+1), 1000))
	}
	routed := true
	s.a.rails[0].SetEgress(func(to netip.Addr) (egress transport.Egress) {
		if !routed || to.As4()[1] == 9 {
			egress = transport.Egress{By: "a1", SpeedMbps: 1000, DefaultRoute: true}
		}
		return egress
	})
	s.run(time.Second)
	s.a.setLink(0, false)
	routed = false
	s.run(time.Second)
	s.a.setLink(0, true)
	s.run(100 * time.Millisecond)
	routed = true
	s.run(3 * time.Second)
	away := s.sentByRail()["a1"]
	s.run(time.Second)
	assert.Equal(t, away, s.sentByRail()["a1"])
	assert.Len(t, containing(s.a.alerts, "recovered"), 1)
}

func TestAReceiverThatStopsAfterItsAnswerCostsTheRouteNothing(t *testing.T) {
	s := unconnected(t, rdmaHost, grouped)
	s.a.edit = func(m *wire.Message) {
		if m.Answer != nil {
			s.a.edit, s.b.stopped = nil, true
		}
	}
	s.run(3 * time.Second)
	require.True(t, s.b.stopped)
	s.b.stopped = false
	s.finish(time.Second)
	assert.Zero(t, s.sentByRail()["a1"])
	assert.Empty(t, s.a.alerts)
}

func TestQuickFailuresKeepACommOnTCPOnlyBriefly(t *testing.T) {
	s := planScenario(t, rdmaHost, oneByOne(20000, 8))
	for range 6 {
		s.run(200 * time.Millisecond)
		s.a.rails[0].Tamper(func(event transport.Event) []transport.Event {
			if event.Kind == transport.Received {
				event.Kind, event.Err = transport.Down, errors.New("retries exceeded")
			}
			return []transport.Event{event}
		})
		overTCP := s.sentByRail()["a1"]
		s.run(200 * time.Millisecond)
		require.Greater(t, s.sentByRail()["a1"], overTCP)
		s.a.rails[0].Tamper(nil)
		for before, start := s.sentByRail()["a0"], s.now; s.sentByRail()["a0"] == before; s.run(200 * time.Millisecond) {
			require.Less(t, s.now.Sub(start), 9*time.Second)
		}
	}
}

func TestOnlyRailsInUseArePolled(t *testing.T) {
	s := planScenario(t, shape{deviceRails: 1, standbys: 3, fallbacks: 2}, oneByOne(3000, 8))
	s.network.SetReach(func(from, to *memnet.Rail) bool { return from.Info().Name[1:] == to.Info().Name[1:] })
	s.b.rails[0].Silence(true, true)
	s.run(2 * time.Second)
	s.b.rails[0].Silence(false, false)
	s.run(5 * time.Second)
	require.Len(t, containing(s.a.alerts, "recovered"), 1)
	assert.Equal(t, []int{1, 1}, []int{s.sender.PolledLanes(), s.receiver.PolledLanes()})
}

func TestTwoContainersMayShareAnInfiniBandPort(t *testing.T) {
	s := unconnected(t, gpuHost, grouped)
	for _, h := range s.hosts() {
		h.rails[0].SetAttachment(at("fec0::1:2:3:4/64", 0))
	}
	s.finish(time.Second)
	assert.Empty(t, s.a.alerts)
}

func TestSelfAssignedAddressesThatAnswerLateAreNoDetour(t *testing.T) {
	s := unconnected(t, rdmaHost, grouped)
	for i, h := range s.hosts() {
		h.rails[0].SetAttachment(at(fmt.Sprintf("fe80::%d/64", i+1), 0))
		h.rails[1].SetAttachment(at(fmt.Sprintf("10.0.0.%d/24", i+1), 0))
	}
	s.b.rails[0].Silence(true, true)
	s.run(300 * time.Millisecond)
	s.b.rails[0].Silence(false, false)
	s.finish(time.Second)
	assert.Zero(t, s.sentByRail()["a1"])
	assert.Empty(t, s.a.alerts)
}
