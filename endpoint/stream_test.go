package endpoint_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/monitor"
	"weft/internal/wire"
)

var streaming = shape{
	rail:        transport.RailInfo{CopiesOnCPU: true, KernelRoutes: true, Streams: true, MaxMessage: wire.HeaderSize + 4<<10},
	deviceRails: 1, standbys: 1,
}

// copied is a size that is not small, and is done once it is copied.
const copied = 32 << 10

// sendOnly lets the sender go on while the receiver makes no call.
func (s *scenario) sendOnly(span time.Duration) {
	s.until(span, func() bool {
		if s.sendError == nil {
			s.sendError = s.stepSender(s.random)
		}
		return false
	})
}

// countGrants counts those that reach the sender from now on.
func (s *scenario) countGrants() *int {
	count := new(int)
	s.a.rails[0].Tamper(func(event transport.Event) []transport.Event {
		var ack wire.AckMsg
		if event.Kind == transport.Received && ack.Decode(event.Message) == nil {
			*count += len(ack.Grants)
		}
		return []transport.Event{event}
	})
	return count
}

func TestOnlyADeviceThatPromisedGroupedReceivesGrants(t *testing.T) {
	for grouped, want := range map[bool]int{false: 0, true: 3} {
		both := streaming
		both.grouped = grouped
		s := newScenario(t, both, large, large, large)
		grants := s.countGrants()
		s.finish(time.Second)
		assert.Equal(t, want, *grants)
	}
}

func TestAStreamedSendWhoseReceiveIsNotPostedSurvivesAFault(t *testing.T) {
	s := planScenario(t, streaming, plan{sizes: []int{large, large}, lateReceives: true})
	s.toPost = s.toPost[:1]
	s.run(time.Second)
	require.Equal(t, [2]int{1, 1}, [2]int{s.received, s.sentOK})
	s.a.setLink(0, false)
	s.run(time.Second)
	require.Equal(t, 1, s.sentOK, "the receiver has none of the second")
	s.toPost = s.messages[1:]
	s.finish(time.Second)
}

func TestAStreamedSendWhoseReceiveIsNeverPostedFails(t *testing.T) {
	s := newScenario(t, streaming, large)
	s.sendOnly(time.Second)
	require.NoError(t, s.receiver.Close())
	s.sendOnly(time.Second)
	require.ErrorContains(t, s.sendError, "the peer closed the connection")
	assert.Zero(t, s.sentOK)
}

func TestALateReceiverIsNeitherADeadLinkNorAStall(t *testing.T) {
	for _, noFailover := range []bool{false, true} {
		both := streaming
		both.noFailover, both.workers = noFailover, 2
		s := newScenario(t, both, slices.Repeat([]int{large}, 20)...)
		s.sendOnly(3 * simStall)
		assert.Equal(t, monitor.PeersReceive, s.onlyWait(s.a).Need)
		s.finish(time.Second)
		assert.Empty(t, append(s.a.warnings, s.b.warnings...))
	}
}

func TestAWaitForALateReceiverEndsAnOutage(t *testing.T) {
	s := newScenario(t, shape{rail: streaming.rail, deviceRails: 1}, large)
	for range 3 {
		s.a.rails[0].Silence(true, true)
		s.sendOnly(simOutage / 2)
		s.a.rails[0].Silence(false, false)
		s.sendOnly(simOutage)
	}
	s.finish(time.Second)
}

func TestSilenceIsFoundUnderAStreamedSend(t *testing.T) {
	s := newScenario(t, streaming, large)
	s.sendOnly(time.Second)
	s.a.rails[0].Silence(true, true)
	s.finish(2 * time.Second)
	assert.Len(t, containing(s.a.warnings, "nothing came back"), 1)
}

func TestALostPieceIsAStallAndIsSentAgain(t *testing.T) {
	s := newScenario(t, streaming, large)
	once(s.b.rails[0], transport.Landed, 0)
	s.finish(simStall + time.Second)
	assert.Len(t, containing(s.a.warnings, "102400 bytes outstanding"), 1)
}

func TestASecondTagIsNotHeldUpByAStreamedSend(t *testing.T) {
	s := planScenario(t, streaming, plan{sizes: []int{large, large}, lateReceives: true})
	s.messages[1].tag = 1
	s.toPost = []*message{s.messages[1], s.messages[0]}
	s.finish(time.Second)
	assert.Empty(t, s.a.warnings)
}

func TestAStreamedSendThatIsTooLargeWritesNothing(t *testing.T) {
	s := newScenario(t, streaming, large)
	s.messages[0].destination = s.landing[:large-1]
	s.run(time.Second)
	require.ErrorContains(t, s.recvError, "larger than its receive")
	assert.Equal(t, fault.Usage, fault.KindOf(s.sendError))
	assert.True(t, all(s.landing, untouched))
}

func TestOnALongLinkSendsAreDoneAtOnceWithinThePeersBudget(t *testing.T) {
	const size = 512 << 10
	for roundTrip, want := range map[time.Duration]int{20 * time.Microsecond: 0, 10 * time.Millisecond: wire.CopyBudget / size} {
		both := streaming
		both.roundTrip = roundTrip
		first := newScenario(t, both, slices.Repeat([]int{size}, 20)...)
		second := &scenario{world: first.world, t: t}
		second.restart(plan{sizes: slices.Repeat([]int{size}, 20)})
		require.NoError(t, second.connect(second.random, second.settle))
		first.sendOnly(2 * time.Second)
		second.sendOnly(2 * time.Second)
		assert.Equal(t, want, first.sentOK+second.sentOK)
		first.finish(time.Second)
		second.finish(time.Second)
	}
}

func TestACopiedSendArrivesThoughItsSenderHasGone(t *testing.T) {
	for name, leave := range map[string]func(*scenario){
		"closed":                    func(s *scenario) { require.NoError(t, s.sender.Close()) },
		"closed, with no data path": func(s *scenario) { s.a.rails[0].Silence(true, true); require.NoError(t, s.sender.Close()) },
		"killed":                    func(s *scenario) { s.a.kill() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, streaming, copied, 8, copied)
			s.sendOnly(time.Second)
			require.True(t, s.sent())
			leave(s)
			s.pass(time.Minute)
			s.finish(time.Second)
		})
	}
}

func TestAnIdleCommKeepsOneBulkPathAndNeedsNoOther(t *testing.T) {
	both := streaming
	both.workers = 3
	s := planScenario(t, both, plan{sizes: []int{large, large}})
	later := s.toSend[1:]
	s.toSend = s.toSend[:1]
	s.run(time.Second)
	require.Equal(t, 2*(1+3), s.openPaths())
	s.pass(10 * time.Second)
	require.Equal(t, 2*(1+1), s.openPaths())
	s.a.rails[0].RefuseBulkPaths(fault.Limit(errors.New("out of descriptors")))
	s.toSend = later
	s.finish(50 * time.Millisecond)
}

func TestCallersMoveAStreamedSendWhileNoWorkerGetsACore(t *testing.T) {
	both := streaming
	both.workers = 2
	s := newScenario(t, both, large, copied)
	for calls := 0; !s.finished(); calls++ {
		require.Less(t, calls, 10_000)
		require.NoError(t, errors.Join(s.stepSender(s.random), s.stepReceiver(s.random)))
		for s.deliver() || s.a.handleControl() || s.b.handleControl() {
			continue
		}
	}
}

func TestACopiedSendIsDoneOnlyOnceItHasLeft(t *testing.T) {
	s := newScenario(t, streaming, copied)
	s.b.stopped = true // so that no bulk path comes up
	s.sendOnly(time.Second)
	require.False(t, s.sent())
	s.b.stopped = false
	s.sendOnly(endpoint.Tick)
	assert.True(t, s.sent())
}

func TestNoAcknowledgementIsLostOnAProbeOfAFailedRoute(t *testing.T) {
	for _, outgoing := range []bool{true, false} {
		s := newScenario(t, streaming, slices.Repeat([]int{8 << 10}, 1500)...)
		s.run(200 * time.Millisecond)
		s.a.rails[0].Silence(outgoing, !outgoing)
		s.finish(20 * time.Second)
		s.pass(simStall + time.Second)
		assert.Empty(t, containing(s.a.warnings, "stall"))
	}
}

func TestACommWithNoBulkPathFailsWithTheCause(t *testing.T) {
	s := newScenario(t, shape{rail: streaming.rail, deviceRails: 1}, large)
	s.a.rails[0].RefuseBulkPaths(errors.New("connection refused"))
	s.failsAtTheLimit("connection refused")
}

func TestACommWithNoBulkPathMovesToAStandby(t *testing.T) {
	s := newScenario(t, streaming, large)
	s.a.rails[0].RefuseBulkPaths(errors.New("connection refused"))
	s.finish(time.Second)
}
