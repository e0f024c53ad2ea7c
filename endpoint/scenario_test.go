package endpoint_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
)

// scenario is one connected comm in a simulated world, driven by hand.
type scenario struct {
	*world
	*traffic
	t                    *testing.T
	sendError, recvError error
}

var (
	oneRail     = shape{rail: transport.RailInfo{CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true}, deviceRails: 1}
	withStandby = shape{rail: transport.RailInfo{CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true}, deviceRails: 1, standbys: 1}
)

const large = 100 << 10

func newScenario(t *testing.T, both shape, sizes ...int) *scenario {
	t.Helper()
	return planScenario(t, both, plan{sizes: sizes, protocols: withLL128})
}

func planScenario(t *testing.T, both shape, p plan) *scenario {
	t.Helper()
	s := unconnected(t, both, p)
	require.NoError(t, s.connect(s.random, s.settle))
	return s
}

func unconnected(t *testing.T, both shape, p plan) *scenario {
	t.Helper()
	s := &scenario{world: newWorld(1, memnet.Options{RoundTrip: both.roundTrip}, both, both), t: t}
	t.Cleanup(func() { require.NoError(t, s.world.close()) })
	s.restart(p)
	return s
}

// run lets both ranks go on until the traffic is done or both have failed.
func (s *scenario) run(limit time.Duration) time.Duration {
	took, _ := s.until(limit, func() bool {
		if s.sendError == nil && !s.a.stopped {
			s.sendError = s.stepSender(s.random)
		}
		if s.recvError == nil && !s.b.stopped {
			s.recvError = s.stepReceiver(s.random)
		}
		return s.finished() || s.sendError != nil && s.recvError != nil
	})
	return took
}

func (s *scenario) finish(limit time.Duration) {
	s.t.Helper()
	s.run(limit)
	require.NoError(s.t, errors.Join(s.sendError, s.recvError))
	require.True(s.t, s.finished(), "not done in %v; %v", limit, s.a.warnings)
}

func (s *scenario) openPaths() int {
	paths, _, _ := s.network.Census()
	return paths
}

func containing(lines []string, text string) (found []string) {
	for _, line := range lines {
		if strings.Contains(line, text) {
			found = append(found, line)
		}
	}
	return found
}

// once has a rail's first event of a kind replaced.
func once(rail *memnet.Rail, kind transport.EventKind, copies int) {
	done := false
	rail.Tamper(func(event transport.Event) (events []transport.Event) {
		if done || event.Kind != kind {
			return []transport.Event{event}
		}
		done = true
		for range copies {
			events = append(events, event)
		}
		return events
	})
}

// restart makes a new comm the scenario's.
func (s *scenario) restart(p plan) {
	s.t.Helper()
	var err error
	s.traffic, err = s.newTraffic(s.random, p)
	require.NoError(s.t, err)
}
