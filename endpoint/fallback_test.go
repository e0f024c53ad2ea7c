package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/fault"
)

var (
	rdmaHost   = shape{deviceRails: 1, fallbacks: 1, workers: 2, grouped: true}
	gpuHost    = shape{rail: gpuRail, deviceRails: 1, fallbacks: 1, grouped: true}
	brokenHost = shape{deviceRails: 1, workers: 2, noRDMA: true}

	grouped = plan{tags: 3, sizes: []int{large, 8, large, 0, large, large}, protocols: withLL128}
)

const noGPUOverTCP = "GPU memory cannot go over TCP"

// between returns a scenario of two unlike hosts that have yet to connect.
func between(t *testing.T, a, b shape, p plan) *scenario {
	t.Helper()
	s := &scenario{world: newWorld(1, memnet.Options{}, a, b), t: t}
	t.Cleanup(func() { require.NoError(t, s.world.close()) })
	s.restart(p)
	return s
}

// sentByRail counts the bytes that the sender has put on each rail.
func (s *scenario) sentByRail() map[string]uint64 {
	sent := map[string]uint64{}
	for _, flow := range s.a.engine.Snapshot().Flows {
		sent[flow.Rail] += flow.Sent
	}
	return sent
}

func TestRDMAFailsOverToTCPAndComesBack(t *testing.T) {
	s := planScenario(t, rdmaHost, grouped)
	s.b.setLink(0, false)
	s.finish(100 * time.Millisecond)
	overTCP := s.sentByRail()["a1"]
	assert.EqualValues(t, 4*large+8, overTCP)

	s.b.setLink(0, true)
	s.pass(3 * time.Second)
	s.restart(grouped)
	s.finish(time.Second)
	assert.Equal(t, map[string]uint64{"a0": overTCP, "a1": overTCP}, s.sentByRail())
	require.Len(t, s.a.alerts, 2)
	assert.Regexp(t, "^failed over, .* by a1 -> b1.* Speed: TCP", s.a.alerts[0])
	assert.Regexp(t, "^recovered", s.a.alerts[1])
}

func TestSilentRDMAGetsItsChanceBeforeTCP(t *testing.T) {
	s := planScenario(t, rdmaHost, grouped)
	s.a.rails[0].Silence(true, true)
	s.run(simOutage * 4 / 10)
	assert.Zero(t, s.sentByRail()["a1"])
	s.finish(simOutage * 2 / 10)
	require.Len(t, s.a.alerts, 2)
	assert.Regexp(t, "^waiting for a link.* much slower route", s.a.alerts[0])
	assert.Regexp(t, "^failed over", s.a.alerts[1])
}

func TestAHostWithNoRDMAIsReachedOverTCP(t *testing.T) {
	for name, ends := range map[string][2]shape{"it receives": {rdmaHost, brokenHost}, "it sends": {brokenHost, rdmaHost}} {
		for _, noFailover := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				ends[0].noFailover = noFailover
				s := between(t, ends[0], ends[1], grouped)
				s.finish(time.Second)
				require.Len(t, s.a.alerts, 1)
				assert.Regexp(t, "^detour: a reaches b by .* has fallback", s.a.alerts[0])
			})
		}
	}
}

func TestGPUMemoryWaitsForRDMAAndSaysWhy(t *testing.T) {
	s := planScenario(t, gpuHost, grouped)
	s.b.setLink(0, false)
	s.failsAtTheLimit(noGPUOverTCP, "NCCL_WEFT_GDR=off")
	assert.Contains(t, s.a.alerts[0], noGPUOverTCP)
}

func TestGPUMemoryWithAHostThatHasNoRDMAFailsAtOnce(t *testing.T) {
	for name, start := range map[string]func() *scenario{
		"at the receiver": func() *scenario { return between(t, brokenHost, gpuHost, grouped) },
		"at the sender": func() *scenario {
			s := between(t, gpuHost, brokenHost, grouped)
			require.NoError(t, s.connect(s.random, func() { s.pass(endpoint.Tick) }))
			_, err := s.sender.Register(transport.Memory{Bytes: make([]byte, 8), GPU: true})
			require.NoError(t, err)
			return s
		},
	} {
		s := start()
		assert.Less(t, s.run(time.Minute), time.Second, name)
		for _, err := range []error{s.sendError, s.recvError} {
			require.ErrorContains(t, err, noGPUOverTCP, name)
			assert.Equal(t, fault.Usage, fault.KindOf(err))
		}
	}
}

func TestAStandbyThatComesUpAtThePeerEndsTheWait(t *testing.T) {
	s := unconnected(t, withStandby, plan{sizes: []int{large}})
	s.b.setLink(1, false)
	require.NoError(t, s.connect(s.random, s.settle))
	s.b.setLink(0, false)
	s.run(time.Second)
	require.Zero(t, s.received)
	s.b.setLink(1, true)
	s.finish(100 * time.Millisecond)
}

func TestARouteThatNeverWorkedCostsAnIdleCommNothingInTheEnd(t *testing.T) {
	s := unconnected(t, rdmaHost, grouped)
	s.a.rails[0].Silence(true, true)
	s.finish(5 * time.Second)
	s.pass(2 * time.Minute)
	assert.False(t, s.a.engine.HasTimedWork())
}
