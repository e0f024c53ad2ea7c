package endpoint_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

func TestALinkThatGoesDownIsLeftAtOnce(t *testing.T) {
	for name, end := range map[string]int{"sender": 0, "receiver": 1} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, withStandby, large, 8)
			s.hosts()[end].setLink(0, false)
			s.finish(50 * time.Millisecond)
			require.Len(t, s.a.warnings, 1)
			assert.Contains(t, s.a.warnings[0], "link is down")
			assert.Contains(t, s.a.warnings[0], "a1 -> b1")
		})
	}
}

func TestSilenceInEitherDirectionIsFound(t *testing.T) {
	for _, outgoing := range []bool{true, false} {
		s := newScenario(t, withStandby, large, 8)
		s.a.rails[0].Silence(outgoing, !outgoing)
		s.finish(2 * time.Second)
		assert.Len(t, containing(s.a.warnings, "nothing came back"), 1)
	}
}

func TestAnOutageIsRiddenOut(t *testing.T) {
	s := newScenario(t, oneRail, large, 8)
	s.a.rails[0].Silence(true, true)
	s.run(simOutage * 7 / 10)
	require.False(t, s.finished())
	s.a.rails[0].Silence(false, false)
	s.finish(3 * time.Second)
	assert.Len(t, containing(s.a.warnings, "works again"), 1)
}

func TestTimeSpentDialingIsNotChargedToALaterOutage(t *testing.T) {
	s := unconnected(t, oneRail, plan{sizes: []int{large}})
	s.a.rails[0].Silence(true, true)
	require.NoError(t, s.stepSender(s.random))
	s.pass(simOutage * 7 / 10)
	s.a.rails[0].Silence(false, false)
	require.NoError(t, s.connect(s.random, s.settle))
	s.pass(time.Hour)

	s.a.rails[0].Silence(true, true)
	s.run(simOutage / 2)
	s.a.rails[0].Silence(false, false)
	s.finish(3 * time.Second)
}

func TestALongOutageFailsBothEndsWithWhatWasTried(t *testing.T) {
	s := newScenario(t, withStandby, large)
	for _, rail := range s.a.rails {
		rail.Silence(true, true)
	}
	s.failsAtTheLimit("NCCL_WEFT_OUTAGE_TIMEOUT", "a1 -> b1 (failed)")
}

// failsAtTheLimit requires a remote error with all the fragments at both ends, once the outage limit has passed.
func (s *scenario) failsAtTheLimit(fragments ...string) {
	s.t.Helper()
	assert.InDelta(s.t, simOutage.Seconds(), s.run(time.Minute).Seconds(), simOutage.Seconds()/4)
	for _, err := range []error{s.sendError, s.recvError} {
		for _, fragment := range fragments {
			require.ErrorContains(s.t, err, fragment)
		}
		assert.Equal(s.t, fault.Remote, fault.KindOf(err))
	}
}

func TestAStoppedPeerIsAStallAndNoError(t *testing.T) {
	s := newScenario(t, withStandby, large)
	require.NoError(t, s.stepReceiver(s.random))
	s.settle()
	s.b.stopped = true
	s.run(10 * simOutage)
	s.b.stopped = false
	s.finish(time.Second)
	for _, h := range s.hosts() {
		require.Len(t, h.warnings, 1)
		assert.Contains(t, h.warnings[0], "comm 1, tag 0 sequence 0, has 102400 bytes outstanding")
	}
}

func TestASendWithNoReceiveWaitsInPeace(t *testing.T) {
	s := newScenario(t, withStandby, large)
	require.NoError(t, s.stepSender(s.random))
	s.pass(2 * simStall)
	s.finish(time.Second)
	assert.Empty(t, s.a.warnings)
}

func TestAFlappingRouteIsHeldOutLongerAndCounted(t *testing.T) {
	s := newScenario(t, withStandby)
	var holds []time.Duration
	for range 10 {
		s.a.setLink(0, false)
		s.pass(100 * time.Millisecond)
		s.a.setLink(0, true)
		home := false
		s.a.rails[0].Tamper(func(event transport.Event) []transport.Event {
			home = true
			return []transport.Event{event}
		})
		held, returned := s.until(5*time.Minute, func() bool { return home })
		require.True(t, returned)
		holds = append(holds, held)
		s.pass(time.Second)
	}
	assert.Less(t, holds[0], 10*time.Second)
	assert.IsIncreasing(t, holds[:5])
	require.Len(t, s.a.warnings, 3, "one line for down, one for up, and a count")
	assert.Contains(t, s.a.warnings[2], "10 times")
	assert.Equal(t, 2, s.openPaths())
}

func TestWithoutFailoverABrokenPathIsAnError(t *testing.T) {
	off := withStandby
	off.noFailover = true
	s := newScenario(t, off, large)
	s.network.Break(s.random.IntN)
	s.run(time.Second)
	require.ErrorContains(t, s.sendError, "was reset")
	require.ErrorContains(t, s.recvError, "was reset")
}

func TestGPUMemoryThatCameByAStandbyIsFlushedUnasked(t *testing.T) {
	s := newScenario(t, shape{rail: transport.RailInfo{GPU: true}, deviceRails: 1, standbys: 1}, large)
	s.b.setLink(0, false)
	s.finish(time.Second)
	assert.Equal(t, 1, s.b.rails[1].Flushes())
}

func TestABacklogIsNotTakenForSilenceWhileTheRouteServesOthers(t *testing.T) {
	s := newScenario(t, withStandby, large)
	other, err := newTraffic(s.network, s.a.device(), s.b.device(), s.random, plan{sizes: make([]int, 10_000)})
	require.NoError(t, err)
	require.NoError(t, other.connect(s.random, s.settle))
	// The first comm's path was the rail's first, and hears nothing for now.
	s.a.rails[0].Tamper(func(event transport.Event) []transport.Event {
		if event.Path == 1 && event.Kind == transport.Received {
			return nil
		}
		return []transport.Event{event}
	})
	both := func() bool {
		require.NoError(t, errors.Join(s.stepSender(s.random), s.stepReceiver(s.random), other.stepSender(s.random), other.stepReceiver(s.random)))
		return s.finished()
	}
	s.until(5*time.Second, both)
	assert.Empty(t, s.a.warnings)
	_, done := s.until(20*time.Second, both)
	assert.True(t, done, "a path that alone stays silent must still be replaced")
}
