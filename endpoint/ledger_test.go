package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

func TestADoubledCompletionFailsTheComm(t *testing.T) {
	s := newScenario(t, oneRail, large, large)
	once(s.a.rails[0], transport.Completed, 2)
	s.run(time.Second)
	require.ErrorContains(t, s.sendError, "came twice")
	require.ErrorContains(t, s.sendError, "for tag 0 sequence 0); comm 1 has")
	require.ErrorContains(t, s.recvError, "came twice")
}

func TestADoubledPieceNeverCompletesItsReceiveEarly(t *testing.T) {
	s := newScenario(t, shape{rail: transport.RailInfo{MaxPiece: 4096, ExtraPaths: 1}, deviceRails: 1}, large)
	once(s.b.rails[0], transport.Landed, 2)
	s.run(time.Second)
	require.ErrorContains(t, s.recvError, "tag 0 sequence 0, twice")
	assert.Zero(t, s.received)
}

func TestADroppedCompletionIsReportedAndThenCured(t *testing.T) {
	s := newScenario(t, oneRail, large)
	once(s.b.rails[0], transport.Landed, 0)
	s.run(simStall - time.Second)
	require.Empty(t, s.a.warnings)
	s.finish(2 * time.Second)
	assert.Len(t, containing(s.a.warnings, "waits for b to acknowledge"), 1)
	assert.Len(t, containing(s.b.warnings, "102400 bytes outstanding"), 1)
}

func TestALostSmallMessageIsReportedWithoutFailover(t *testing.T) {
	off := oneRail
	off.noFailover = true
	s := newScenario(t, off, 8)
	once(s.b.rails[0], transport.Received, 0)
	s.run(simStall + time.Second)
	for _, h := range s.hosts() {
		assert.Len(t, containing(h.warnings, "comm 1, tag 0 sequence 0, has 8 bytes outstanding"), 1)
	}
}

func TestAMessagesMissingCompletionIsReported(t *testing.T) {
	s := newScenario(t, oneRail, 8)
	once(s.a.rails[0], transport.Completed, 0)
	s.finish(time.Second)
	s.pass(2 * simStall)
	require.Len(t, s.a.warnings, 1)
	assert.Contains(t, s.a.warnings[0], "overdue by 30s: comm 1 has 24 bytes outstanding in 1 operations, the oldest for tag 0 sequence 0")
}

func TestAnOversizedSendWritesNothing(t *testing.T) {
	for _, c := range []struct{ sent, room int }{{9, 8}, {1, 0}, {large, 8}, {large, large - 1}, {wire.MaxSmall + 1, wire.MaxSmall}} {
		s := newScenario(t, oneRail, c.sent)
		s.messages[0].destination = s.landing[:c.room]
		s.run(time.Second)
		require.ErrorContains(t, s.recvError, "larger than its receive")
		assert.Equal(t, fault.Usage, fault.KindOf(s.recvError))
		assert.True(t, all(s.landing, untouched))
	}
}

func TestIdleBulkPathsAreClosedAndComeBack(t *testing.T) {
	workers := oneRail
	workers.workers = 3
	s := newScenario(t, workers, large, large)
	later := s.toSend[1:]
	s.toSend = s.toSend[:1]
	s.run(time.Second)
	assert.Equal(t, 2*(1+3), s.openPaths())
	s.pass(10 * time.Second)
	assert.Equal(t, 2, s.openPaths())
	s.toSend = later
	s.finish(time.Second)
	s.pass(time.Second)
	assert.Equal(t, 2*(1+3), s.openPaths())
	assert.Empty(t, s.a.warnings)
}

func TestARangeIsRegisteredOnceAndDroppedWithItsLastUser(t *testing.T) {
	s := newScenario(t, oneRail, large)
	again, err := s.receiver.Register(transport.Memory{Bytes: s.landing})
	require.NoError(t, err)
	require.NoError(t, again.Deregister())
	_, regions, registrations := s.network.Census()
	assert.Equal(t, [2]int{1, 1}, [2]int{regions, registrations})
	s.finish(time.Second)
	require.NoError(t, s.inBuffer.Deregister())
	_, regions, _ = s.network.Census()
	assert.Zero(t, regions)
}

func TestNothingLandsAfterDeregistration(t *testing.T) {
	s := newScenario(t, oneRail, large)
	require.NoError(t, s.stepReceiver(s.random))
	s.settle()
	require.NoError(t, s.stepSender(s.random))
	// A second user keeps the region open, so only the fence can stop the write.
	_, err := s.receiver.Register(transport.Memory{Bytes: s.landing})
	require.NoError(t, err)
	require.NoError(t, s.inBuffer.Deregister())
	s.run(time.Second)
	assert.True(t, all(s.landing, untouched))
	require.ErrorContains(t, s.sendError, "aborted")
}
