package route

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/log"
	"weft/internal/wire"
)

const (
	seeds = 300
	limit = 10 * time.Second
	tick  = 125 * time.Millisecond

	silenceTimeout = 750 * time.Millisecond
)

var errBroken = errors.New("broken")

func randomConfig(random *rand.Rand) Config {
	c := Config{
		DeviceRails: 1 + random.IntN(2), PeerDeviceRails: 1 + random.IntN(2), Failover: true,
		ConnectTimeout: limit, OutageTimeout: limit, SilenceTimeout: silenceTimeout, Unfit: func(int) error { return nil },
		Describe: func(int) wire.Rail { return wire.Rail{} },
	}
	sockets := random.IntN(2) == 0
	for i := range c.DeviceRails + random.IntN(3) {
		c.Links = append(c.Links, &Link{Name: fmt.Sprint("a", i), Sockets: sockets})
	}
	for i := range c.PeerDeviceRails + random.IntN(3) {
		c.PeerRails = append(c.PeerRails, wire.Rail{Name: fmt.Sprint("b", i)})
	}
	return c
}

// sender drives a Router as the engine does, on a clock of its own.
type sender struct {
	*Router
	t       *testing.T
	random  *rand.Rand
	health  *Health
	now     time.Time
	path    *Path   // the primary
	dialing []*Path // probes
	stopped bool    // the peer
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
	s.dialing = nil
	resume := &wire.Resume{Epoch: s.Reset().Epoch}
	require.True(s.t, s.Expects(resume))
	_, err := s.Resume(s.health, s.now, resume)
	return err
}

// pass lets a tick go by, in which the peer answers a ping, and each probe whose route works.
func (s *sender) pass(works func(Route) bool, probes []*Path) {
	s.now, s.dialing = s.now.Add(tick), append(s.dialing, probes...)
	if s.TakePing(); s.stopped {
		return
	}
	s.Pong()
	s.dialing = slices.DeleteFunc(s.dialing, func(p *Path) bool {
		require.False(s.t, p.Route.Link.Down())
		if works(p.Route) {
			s.Up(s.health, s.now, p)
			return true
		}
		err := s.AgeDial(p, tick)
		if err != nil {
			s.ProbeFailed(s.health, s.now, p, err)
		}
		return err != nil
	})
}

// dialUntilUp lets each dial on a route that does not work run into its timeout.
// One that works takes some of that time too.
func (s *sender) dialUntilUp(works func(Route) bool) (err error) {
	for elapsed := time.Duration(0); err == nil; {
		var probes []*Path
		if s.path, probes, err = s.NextDial(s.health, s.now, elapsed); s.path == nil {
			elapsed = tick
			s.pass(works, probes)
			continue
		}
		require.False(s.t, s.path.Route.Link.Down())
		for elapsed = 0; s.AgeDial(s.path, tick) == nil; probes = nil {
			if s.pass(works, probes); works(s.path.Route) {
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
		for i, r := range s.choice.ranked() {
			seen[[2]int{r.Local, r.Remote}] = true
			if i < c.DeviceRails {
				require.Equal(t, [2]int{i, 0}, [2]int{r.Local, r.Standbys})
			}
		}
		require.Len(t, seen, len(c.Links)*len(c.PeerRails))
		require.Len(t, s.choice.all, len(seen))
		require.Equal(t, s.choice.all[0].Route, s.path.Route)
	})
}

func TestTheOneRouteThatWorksIsFound(t *testing.T) {
	forSeeds(t, func(s *sender) {
		good := s.choice.ranked()[s.random.IntN(len(s.choice.ranked()))].Route
		for _, link := range s.config.Links {
			link.SetDown(link != good.Link && s.random.IntN(2) == 0)
		}
		require.NoError(t, s.fail(true))
		began := s.now
		require.NoError(t, s.dialUntilUp(func(r Route) bool { return r == good }))
		require.Less(t, s.now.Sub(began), 2*time.Second, "however many routes are dead")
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
		began := s.now
		require.NoError(t, s.fail(true))
		require.ErrorIs(t, s.dialUntilUp(func(Route) bool { return false }), errBroken)
		require.WithinRange(t, s.now, began.Add(limit), began.Add(limit+longestPause+2*tick))
	})
}

func TestARuledOutRouteIsNeverDialed(t *testing.T) {
	forSeeds(t, func(s *sender) {
		var ruledOut []Route
		for _, r := range s.choice.ranked() {
			if r.Standbys > 0 && s.random.IntN(2) == 0 {
				s.RuleOut(r.Route, errBroken)
				ruledOut = append(ruledOut, r.Route)
			}
		}
		require.NoError(t, s.fail(true))
		require.Error(t, s.dialUntilUp(func(r Route) bool { return slices.Contains(ruledOut, r) }))
	})
}

func TestAFailedRouteIsProbedLaterEachTimeAndThenUsedAgain(t *testing.T) {
	forSeeds(t, func(s *sender) {
		home := s.path.Route
		for backoff := firstBackoff; backoff <= 4*firstBackoff && len(s.choice.ranked()) > 1; backoff *= 2 {
			failedAt := s.now
			require.NoError(t, s.fail(true))
			require.NoError(t, s.dialUntilUp(func(Route) bool { return true }))
			require.NotEqual(t, home, s.path.Route)
			var probes []*Path
			for ; len(probes) == 0; _, probes, _ = s.Failback(s.health, s.now) {
				s.now = s.now.Add(tick)
			}
			require.Equal(t, backoff, s.now.Sub(failedAt))
			s.Up(s.health, s.now, probes[0])
			goHome, _, _ := s.Failback(s.health, s.now)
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
		if len(s.choice.ranked()) == 1 {
			reports-- // that the route works again
		}
		require.Equal(t, 1, reports)
	})
}

func TestEveryWaitThatIsReportedGetsAnEnd(t *testing.T) {
	for _, cause := range []error{errBroken, errBlackHole} {
		forSeeds(t, func(s *sender) {
			for failures := 1; failures <= 12; failures++ {
				require.True(t, s.Fail(s.health, Failure{Route: s.path.Route, Cause: cause, WasUp: true, At: s.now}))
				require.NoError(t, s.reset())
				require.NoError(t, s.dialUntilUp(func(Route) bool { return true }))
				if reports := s.TakeReports(); len(reports) > 0 {
					last := reports[len(reports)-1]
					require.NotEqual(t, log.Outage, last.Level, "after %d failures: %s", failures, last.Line)
				}
			}
		})
	}
}
