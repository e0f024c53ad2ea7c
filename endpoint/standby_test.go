package endpoint_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
)

var (
	gpuRail = transport.RailInfo{GPU: true, StrictOrder: true}
	// The first standby shares the GPU's switch in one, and none does in the other.
	oneNear = shape{rail: gpuRail, deviceRails: 1, standbys: 3, far: 2}
	allFar  = shape{rail: gpuRail, deviceRails: 1, standbys: 3, far: 3}
)

// gpuWriters names the receiver's rails that have written GPU memory, and how.
func (s *scenario) gpuWriters() (writers []string) {
	for _, rail := range s.b.rails {
		relaxed, strict := rail.GPUBytes()
		if relaxed > 0 {
			writers = append(writers, rail.Info().Name+" relaxed")
		}
		if strict > 0 {
			writers = append(writers, rail.Info().Name+" strict")
		}
	}
	return writers
}

// waitsThenFinishes requires that nothing moves and nothing fails until a link returns.
func (s *scenario) waitsThenFinishes(h *simHost) {
	s.t.Helper()
	s.run(simOutage / 2)
	require.NoError(s.t, errors.Join(s.sendError, s.recvError))
	require.Zero(s.t, s.received)
	h.setLink(0, true)
	s.finish(time.Second)
}

func TestOnlyTheEndThatFailedMoves(t *testing.T) {
	for name, c := range map[string]struct {
		strike        func(*scenario)
		route, writer string
	}{
		"the sender's link":     {func(s *scenario) { s.a.setLink(0, false) }, "a1 -> b0", "b0 relaxed"},
		"the receiver's link":   {func(s *scenario) { s.b.setLink(0, false) }, "a0 -> b1", "b1 relaxed"},
		"both links":            {func(s *scenario) { s.a.setLink(0, false); s.b.setLink(0, false) }, "a1 -> b1", "b1 relaxed"},
		"a silent sender":       {func(s *scenario) { s.a.rails[0].Silence(true, true) }, "a1 -> b0", "b0 relaxed"},
		"a silent receiver":     {func(s *scenario) { s.b.rails[0].Silence(true, true) }, "a0 -> b1", "b1 relaxed"},
		"two of sender's links": {func(s *scenario) { s.a.setLink(0, false); s.a.setLink(1, false) }, "a2 -> b0", "b0 relaxed"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, oneNear, large)
			c.strike(s)
			s.finish(2 * time.Second)
			assert.Equal(t, []string{c.writer}, s.gpuWriters())
			require.Len(t, s.a.warnings, 1)
			assert.Contains(t, s.a.warnings[0], "Moving its connections to "+c.route)
			require.Len(t, s.a.alerts, 1)
			assert.Regexp(t, "^failed over, nothing lost: a now reaches b by "+c.route, s.a.alerts[0])
		})
	}
}

func TestAFaultAtTheReceiverDoesNotKeepTheSenderFromMovingAloneLater(t *testing.T) {
	s := newScenario(t, oneNear, large)
	s.b.rails[0].Silence(true, true)
	s.finish(2 * time.Second)
	s.b.rails[0].Silence(false, false)
	s.pass(time.Hour / 4)
	s.a.setLink(0, false)
	s.pass(time.Second)
	assert.Len(t, containing(s.a.warnings, "Moving its connections to a1 -> b0"), 1)
}

func TestAReceiverWaitsRatherThanTakeLL128FromAFarNIC(t *testing.T) {
	s := newScenario(t, allFar, large)
	s.b.setLink(0, false)
	s.waitsThenFinishes(s.b)
	assert.Equal(t, []string{"b0 relaxed"}, s.gpuWriters())
	const advice = "Cannot stand in: b1 of b, b2 of b, b3 of b (too far from the GPU to write its memory safely; to allow it, set NCCL_PROTO=^LL128 on every rank)"
	assert.Len(t, containing(s.a.warnings, advice), 1)
	require.Len(t, s.a.alerts, 2)
	assert.Regexp(t, "^waiting for a link", s.a.alerts[0])
	assert.Contains(t, s.a.alerts[0], advice)
	assert.Regexp(t, "^recovered", s.a.alerts[1])
}

func TestTheErrorAfterThatWaitNamesTheSettingAtBothEnds(t *testing.T) {
	s := newScenario(t, allFar, large)
	s.b.setLink(0, false)
	s.failsAtTheLimit("a0 -> b0 (the peer's link is down)", "NCCL_PROTO=^LL128")
}

func TestWithoutLL128AFarNICWritesStrictlyAndIsFlushed(t *testing.T) {
	for name, noFlush := range map[string]bool{"by default": false, "even if the user has turned flushes off": true} {
		t.Run(name, func(t *testing.T) {
			far := allFar
			far.rail.NoFlush = noFlush
			s := planScenario(t, far, plan{sizes: []int{large}})
			s.b.setLink(0, false)
			s.finish(time.Second)
			assert.Equal(t, []string{"b1 strict"}, s.gpuWriters())
			assert.Equal(t, 1, s.b.rails[1].Flushes())
		})
	}
}

func TestAFarNICThatCannotWriteStrictlyNeverServes(t *testing.T) {
	far := allFar
	far.rail.StrictOrder = false
	s := planScenario(t, far, plan{sizes: []int{large}})
	s.b.setLink(0, false)
	s.waitsThenFinishes(s.b)
	assert.Len(t, containing(s.a.warnings, "set NCCL_WEFT_GDR=off"), 1)
}

func TestHostMemoryMovesAnywhereAndHidesNoWait(t *testing.T) {
	s := planScenario(t, allFar, plan{sizes: []int{large}, protocols: withLL128, hostMemory: true})
	gpu, err := newTraffic(s.network, s.a.device(), s.b.device(), s.random, plan{protocols: withLL128})
	require.NoError(t, err)
	require.NoError(t, gpu.connect(s.random, s.settle))
	s.b.setLink(0, false)
	s.finish(time.Second)
	assert.Len(t, containing(s.a.warnings, "Moving its connections to a0 -> b1"), 1)
	assert.Len(t, containing(s.a.warnings, "NCCL_PROTO=^LL128"), 1)
}

// NCCL connects first, and registers its buffers afterwards.
func TestACommThatBeganOnAStandbyLeavesItForMemoryThatItCannotServe(t *testing.T) {
	for advice, both := range map[string]shape{"NCCL_PROTO=^LL128": allFar, "bad address": {rail: gpuRail, deviceRails: 1, standbys: 1}} {
		t.Run(advice, func(t *testing.T) {
			s := unconnected(t, both, plan{sizes: []int{large}, protocols: withLL128})
			s.b.setLink(0, false)
			require.NoError(t, s.stepSender(s.random))
			s.pass(time.Second)
			if both.far == 0 {
				s.b.rails[1].RefuseMemory(errors.New(advice))
			}
			require.NoError(t, s.connect(s.random, s.settle))
			s.waitsThenFinishes(s.b)
			assert.Equal(t, []string{"b0 relaxed"}, s.gpuWriters())
			assert.Len(t, containing(s.a.warnings, advice), 1)
		})
	}
}

func TestAStandbyThatCannotTakeTheMemoryIsRuledOut(t *testing.T) {
	refuse := func(rail *memnet.Rail) { rail.RefuseMemory(errors.New("bad address")) }
	deny := func(rail *memnet.Rail) {
		rail.Tamper(func(event transport.Event) []transport.Event {
			if event.Kind == transport.Landed || event.Kind == transport.Received {
				event = transport.Event{Kind: transport.Down, Path: event.Path, Err: transport.Permanent(errors.New("bad address"))}
			}
			return []transport.Event{event}
		})
	}
	for how, spoil := range map[string]func(*memnet.Rail){"will not register it": refuse, "may not touch it": deny} {
		for end, name := range []string{"the sender's", "the receiver's"} {
			t.Run(name+" "+how, func(t *testing.T) {
				s := newScenario(t, shape{rail: gpuRail, deviceRails: 1, standbys: 1}, large)
				h := s.hosts()[end]
				spoil(h.rails[1])
				h.setLink(0, false)
				s.waitsThenFinishes(h)
				assert.Len(t, containing(containing(s.a.warnings, "Cannot stand in"), "bad address"), 1, "%q", s.a.warnings)
			})
			t.Run(name+" "+how+", and the next serves", func(t *testing.T) {
				s := newScenario(t, shape{rail: gpuRail, deviceRails: 1, standbys: 2}, large)
				h := s.hosts()[end]
				spoil(h.rails[1])
				h.setLink(0, false)
				s.finish(time.Second)
			})
		}
	}
}

func TestMemoryGivenByDescriptorIsRegisteredOnTheStandbysThatMayServe(t *testing.T) {
	both := oneNear
	both.rail.GPU, both.rail.DMABuf = false, true
	s := newScenario(t, both)
	_, before, _ := s.network.Census()
	_, err := s.receiver.Register(transport.Memory{Bytes: make([]byte, 8), GPU: true, DMABuf: &transport.DMABuf{FD: 3}})
	require.NoError(t, err)
	_, regions, _ := s.network.Census()
	assert.Equal(t, 2, regions-before)
}

func TestARouteThatFailsBeforeItsFirstUseIsNews(t *testing.T) {
	for cause, strike := range map[string]func(s *scenario, broken bool){
		"the local link is down":  func(s *scenario, broken bool) { s.a.setLink(0, !broken) },
		"the peer's link is down": func(s *scenario, broken bool) { s.b.setLink(0, !broken) },
		"never reached the peer":  func(s *scenario, broken bool) { s.a.rails[0].Silence(broken, broken) },
	} {
		t.Run(cause, func(t *testing.T) {
			s := unconnected(t, oneNear, plan{sizes: []int{large}})
			strike(s, true)
			require.NoError(t, s.connect(s.random, func() { s.pass(endpoint.Tick) }))
			s.finish(5 * time.Second)
			require.Len(t, s.a.alerts, 1)
			assert.Regexp(t, "^failed over, nothing lost: .* Route a0 -> b0 failed: .*"+cause, s.a.alerts[0])
			strike(s, false)
			s.pass(10 * time.Second)
			require.Len(t, s.a.alerts, 2)
			assert.Regexp(t, "^recovered: .* a0 -> b0 works again", s.a.alerts[1])
		})
	}
}

func TestAWaitThatEndsInAMoveSaysSo(t *testing.T) {
	s := newScenario(t, withStandby, large)
	s.a.setLink(1, false)
	s.a.setLink(0, false)
	s.run(time.Second)
	s.a.setLink(1, true)
	s.finish(5 * time.Second)
	require.Len(t, s.a.alerts, 2)
	assert.Regexp(t, "^waiting for a link", s.a.alerts[0])
	assert.Regexp(t, "^failed over, nothing lost: a now reaches b by a1", s.a.alerts[1])
}
