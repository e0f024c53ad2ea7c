package route

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/wire"
)

const (
	seeds = 300
	limit = 10 * time.Second
	tick  = 125 * time.Millisecond
)

var errBroken = errors.New("broken")

func randomConfig(random *rand.Rand) Config {
	c := Config{
		DeviceRails: 1 + random.IntN(2), PeerDeviceRails: 1 + random.IntN(2), Failover: true, KernelRoutes: random.IntN(2) == 0,
		ConnectTimeout: limit, OutageTimeout: limit, Unfit: func(int) error { return nil },
	}
	for i := range c.DeviceRails + random.IntN(3) {
		c.Links = append(c.Links, &Link{Name: fmt.Sprint("a", i)})
	}
	for i := range c.PeerDeviceRails + random.IntN(3) {
		c.PeerRails = append(c.PeerRails, fmt.Sprint("b", i))
	}
	return c
}

// sender drives a Router as the engine does, on a clock of its own.
type sender struct {
	*Router
	t      *testing.T
	random *rand.Rand
	health *Health
	now    time.Time
	path   *Path // the primary
}

// forSeeds runs a test on senders of many shapes, each connected.
func forSeeds(t *testing.T, test func(*sender)) {
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &sender{Router: NewRouter(randomConfig(random)), t: t, random: random, health: &Health{}, now: time.Unix(1e9, 0)}
		func() {
			defer func() {
				if t.Failed() {
					t.Logf("seed %d", seed)
				}
			}()
			require.NoError(t, s.dialUntilUp(func(Route) bool { return true }))
			test(s)
		}()
	}
}

func (s *sender) fail(wasUp bool) error {
	require.True(s.t, s.Fail(s.health, Failure{Route: s.path.Route, Cause: errBroken, WasUp: wasUp, At: s.now}))
	return s.reset()
}

func (s *sender) reset() error {
	resume := &wire.Resume{Epoch: s.Reset().Epoch}
	require.True(s.t, s.Expects(resume))
	_, err := s.Resume(s.health, s.now, resume)
	return err
}

// dialUntilUp lets each dial on a route that does not work run into its timeout.
// One that works takes some of that time too.
func (s *sender) dialUntilUp(works func(Route) bool) (err error) {
	for elapsed := time.Duration(0); err == nil; {
		s.now = s.now.Add(elapsed)
		if s.path, err = s.NextDial(s.health, s.now, elapsed); s.path == nil {
			elapsed = pauseUnit
			continue
		}
		require.False(s.t, s.path.Route.Link.Down())
		for elapsed = 0; s.AgeDial(s.path, tick) == nil; {
			if s.now = s.now.Add(tick); works(s.path.Route) {
				s.Up(s.health, s.now, s.path)
				s.Progress()
				return nil
			}
		}
		err = s.fail(false)
	}
	return err
}

func TestEveryRouteIsRankedOnceWithTheDevicesOwnFirst(t *testing.T) {
	forSeeds(t, func(s *sender) {
		c, seen := s.config, map[[2]int]bool{}
		for i, r := range s.choice.all {
			seen[[2]int{r.Local, r.Remote}] = true
			if i < c.DeviceRails {
				require.Equal(t, [2]int{i, 0}, [2]int{r.Local, r.Standbys})
			}
		}
		require.Len(t, seen, len(c.Links)*len(c.PeerRails))
		require.Len(t, s.choice.all, len(seen))
		require.Equal(t, s.choice.all[0], s.path.Route)
	})
}

func TestTheOneRouteThatWorksIsFound(t *testing.T) {
	forSeeds(t, func(s *sender) {
		good := s.choice.all[s.random.IntN(len(s.choice.all))]
		for _, link := range s.config.Links {
			link.SetDown(link != good.Link && s.random.IntN(2) == 0)
		}
		require.NoError(t, s.fail(true))
		require.NoError(t, s.dialUntilUp(func(r Route) bool { return r == good }))
	})
}

func TestEachOutageGetsItsWholeLimitAndLittleMore(t *testing.T) {
	forSeeds(t, func(s *sender) {
		// Earlier faults and moves that were survived must not count.
		for range s.random.IntN(30) {
			repairedAt := s.now.Add(time.Duration(s.random.Int64N(int64(limit / 2))))
			if s.random.IntN(2) == 0 {
				require.NoError(t, s.fail(true))
			} else {
				repairedAt = s.now
				require.NoError(t, s.reset())
			}
			require.NoError(t, s.dialUntilUp(func(Route) bool { return s.now.After(repairedAt) }))
		}
		for _, link := range s.config.Links {
			link.SetDown(s.random.IntN(3) == 0)
		}
		start := s.now
		require.NoError(t, s.fail(true))
		require.ErrorIs(t, s.dialUntilUp(func(Route) bool { return false }), errBroken)
		require.WithinRange(t, s.now, start.Add(limit), start.Add(limit+longestPause+2*tick))
	})
}

func TestARuledOutRouteIsNeverDialed(t *testing.T) {
	forSeeds(t, func(s *sender) {
		var ruledOut []Route
		for _, r := range s.choice.all {
			if r.Standbys > 0 && s.random.IntN(2) == 0 {
				s.RuleOut(r, errBroken)
				ruledOut = append(ruledOut, r)
			}
		}
		require.NoError(t, s.fail(true))
		require.Error(t, s.dialUntilUp(func(r Route) bool { return slices.Contains(ruledOut, r) }))
	})
}

func TestAFailedRouteIsProbedLaterEachTimeAndThenUsedAgain(t *testing.T) {
	forSeeds(t, func(s *sender) {
		home := s.path.Route
		for backoff := firstBackoff; backoff <= 4*firstBackoff && len(s.choice.all) > 1; backoff *= 2 {
			failedAt := s.now
			require.NoError(t, s.fail(true))
			require.NoError(t, s.dialUntilUp(func(Route) bool { return true }))
			require.NotEqual(t, home, s.path.Route)
			var probes []*Path
			for ; len(probes) == 0; _, probes = s.Failback(s.health, s.now) {
				s.now = s.now.Add(tick)
			}
			require.Equal(t, backoff, s.now.Sub(failedAt))
			s.Up(s.health, s.now, probes[0])
			goHome, _ := s.Failback(s.health, s.now)
			require.True(t, goHome)
			require.NoError(t, s.reset())
			require.NoError(t, s.dialUntilUp(func(Route) bool { return true }))
			require.Equal(t, home, s.path.Route)
		}
	})
}

func TestOneFaultGivesOneReportAmongManyComms(t *testing.T) {
	forSeeds(t, func(s *sender) {
		reports := 0
		comms := []*sender{s}
		for range 3 {
			other := *s
			other.Router = NewRouter(s.config)
			require.NoError(t, other.dialUntilUp(func(Route) bool { return true }))
			comms = append(comms, &other)
		}
		for _, c := range comms {
			require.NoError(t, c.fail(true))
		}
		for _, c := range comms {
			require.NoError(t, c.dialUntilUp(func(Route) bool { return true }))
			reports += len(c.TakeReports())
		}
		if len(s.choice.all) == 1 {
			reports-- // that the route works again
		}
		require.Equal(t, 1, reports)
	})
}

// listen times the primary path for a while, and returns how long it took to be found silent.
func (s *sender) listen(span time.Duration, peerAnswers bool, heard func() bool) (took time.Duration, err error) {
	for ; took < span && err == nil; took += tick {
		if s.now = s.now.Add(tick); heard() {
			s.path.Heard()
		}
		s.Listen(s.health, s.now, tick, s.path, true)
		var ping bool
		if ping, err = s.CheckSilence(s.health, s.now, tick, s.path); ping && peerAnswers {
			s.Pong()
		}
	}
	return took, err
}

func TestSilenceIsAFaultOnlyIfItLastsAndThePeerIsAwake(t *testing.T) {
	forSeeds(t, func(s *sender) {
		quiet := time.Duration(0)
		_, err := s.listen(limit, true, func() bool {
			if quiet += tick; quiet >= probeTimeout || s.random.IntN(8) == 0 {
				quiet = 0
			}
			return quiet == 0
		})
		require.NoError(t, err, "a slow path")
		s.path.Heard()
		never := func() bool { return false }
		_, err = s.listen(10*limit, false, never)
		require.NoError(t, err, "a stopped peer")
		s.Pong()
		took, err := s.listen(limit, true, never)
		require.ErrorContains(t, err, "nothing came back")
		assert.Equal(t, wakeTimeout, took)
	})
}
