package route

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/wire"
)

func never() bool { return false }

func (s *sender) others(r Route) bool { return r != s.path.Route }

func none(Route) bool { return false }

// listen times the primary path for a while, or until there is a verdict.
func (s *sender) listen(span time.Duration, heard func() bool, works func(Route) bool) (took time.Duration, v Verdict) {
	for ; took < span && v.Lost == nil && v.GiveUp == nil && !v.Renew; took += tick {
		if s.pass(works, v.Probes); heard() {
			s.path.Heard()
		}
		s.Listen(s.health, s.now, tick, s.path, true)
		v = s.CheckSilence(s.health, s.now, tick, s.path)
	}
	s.dialing = append(s.dialing, v.Probes...)
	v.Probes = nil
	return took, v
}

// withStandby returns a connected sender whose one standby has a share of the speed.
func withStandby(t *testing.T, percent int) *sender {
	t.Helper()
	here, there := host{nic("eth0", "10.0.0.1/24", 10_000), nic("eth1", "10.0.1.1/24", 100*percent)}, host{nic("eth0", "10.0.0.2/24", 0), nic("eth1", "10.0.1.2/24", 0)}
	return connect(t, between(here, there), func(r Route) bool { return r.Local == r.Remote })
}

func second(r Route) bool { return r.Local == 1 && r.Remote == 1 }

func TestSilenceIsAFaultOnlyIfItLastsAndThePeerIsAwake(t *testing.T) {
	forSeeds(t, func(s *sender) {
		quiet := time.Duration(0)
		_, v := s.listen(10*limit, func() bool {
			if quiet += tick; quiet >= silenceTimeout || s.random.IntN(8) == 0 {
				quiet = 0
			}
			return quiet == 0
		}, s.others)
		require.Zero(t, v, "a slow path")
		s.path.Heard()
		s.stopped = true
		_, v = s.listen(10*limit, never, s.others)
		require.Zero(t, v, "a stopped peer")
		if s.stopped = false; len(s.choice.ranked()) > 1 {
			took, v := s.listen(limit, never, s.others)
			require.ErrorContains(t, v.Lost, "nothing came back")
			require.GreaterOrEqual(t, took, silenceTimeout/2, "for it to work off its backlog")
			require.Less(t, took, time.Second)
		}
	})
}

func TestTheOnlyRouteIsKeptUntilTheOutageLimit(t *testing.T) {
	s := withStandby(t, 100)
	_, v := s.listen(limit*9/10, never, none)
	require.Zero(t, v)
	reports := s.TakeReports()
	require.Len(t, reports, 1)
	assert.Contains(t, reports[0].Alert, "waiting for a link")

	s.path.Heard()
	took, v := s.listen(2*limit, never, none)
	require.ErrorContains(t, v.GiveUp, "gave up after an outage")
	assert.InDelta(t, limit.Seconds(), took.Seconds(), 0.5, "a silence that ended by itself is forgiven")
	assert.Contains(t, s.TakeReports()[0].Line, "works again")
}

func TestAPathIsRenewedOnceItsRouteIsRepaired(t *testing.T) {
	s := withStandby(t, 100)
	s.listen(limit/2, never, none)
	took, v := s.listen(limit, never, func(r Route) bool { return !s.others(r) })
	assert.Equal(t, Verdict{Renew: true}, v)
	assert.Less(t, took, time.Second)
}

func TestAMuchSlowerRouteWaitsUntilTheFasterHasHadItsChance(t *testing.T) {
	for percent, patience := range map[int]time.Duration{100: silenceTimeout, 50: silenceTimeout, 10: limit / 2} {
		s := withStandby(t, percent)
		took, v := s.listen(limit, never, second)
		require.Error(t, v.Lost)
		assert.InDelta(t, patience.Seconds(), took.Seconds(), 0.3, "at %d%% of the speed", percent)
	}
}

func TestPatienceFollowsTheRoundTripAndTheSetting(t *testing.T) {
	s := withStandby(t, 100)
	s.path.Measured(500 * time.Millisecond)
	took, _ := s.listen(limit, never, second)
	assert.InDelta(t, 2.75, took.Seconds(), 0.3)

	s = withStandby(t, 100)
	s.config.SilenceTimeout = 4 * time.Second
	took, _ = s.listen(limit, never, second)
	assert.InDelta(t, 4, took.Seconds(), 0.6)
}

func TestADialGetsLongerWithTheRoundTrip(t *testing.T) {
	timeout := func(roundTrip time.Duration) (waited time.Duration) {
		s := withStandby(t, 100)
		require.NoError(t, s.fail(true))
		_, probes, err := s.NextDial(s.health, s.now, 0)
		require.NoError(t, err)
		for s.Answered(s.health, s.now.Add(roundTrip), probes[0]); s.AgeDial(probes[0], tick) == nil; {
			waited += tick
		}
		return waited
	}
	assert.Equal(t, 500*time.Millisecond, timeout(time.Millisecond))
	assert.Equal(t, 4500*time.Millisecond, timeout(time.Second))
}

func TestSilenceOnARouteThatPassesSmallPacketsNamesTheMTU(t *testing.T) {
	s := withStandby(t, 100)
	s.config.PeerRails[0].MTU = 9000
	s.config.Describe = func(int) wire.Rail { return wire.Rail{Attachment: wire.Attachment{MTU: 9000}} }
	s.path.Measured(0)
	_, v := s.listen(limit, never, func(Route) bool { return true })
	require.ErrorContains(t, v.Lost, "MTU black hole")
	assert.ErrorContains(t, v.Lost, "9000 here, 9000 there")
}

func TestASocketThatShowsNoProgressMayOnlyBeSlow(t *testing.T) {
	s := withStandby(t, 100)
	_, v := s.listen(limit*4/10, never, func(Route) bool { return true })
	assert.Zero(t, v)
	assert.Empty(t, s.TakeReports())
}
