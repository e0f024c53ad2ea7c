package endpoint_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
)

func (s *scenario) onlyWait(h *simHost) monitor.Wait {
	s.t.Helper()
	waits := h.engine.Snapshot().Waits
	require.Len(s.t, waits, 1)
	return waits[0]
}

func TestASnapshotSaysWhatARequestWaitsForAndSinceWhen(t *testing.T) {
	for need, post := range map[monitor.Need]func(*scenario) (*simHost, error){
		monitor.PeersSend:    func(s *scenario) (*simHost, error) { return s.b, s.stepReceiver(s.random) },
		monitor.PeersReceive: func(s *scenario) (*simHost, error) { return s.a, s.stepSender(s.random) },
		monitor.Delivery: func(s *scenario) (*simHost, error) {
			require.NoError(t, s.stepReceiver(s.random))
			s.settle()
			s.b.stopped = true
			return s.a, s.stepSender(s.random)
		},
	} {
		s := newScenario(t, oneRail, large)
		s.pass(time.Second)
		waiter, err := post(s)
		require.NoError(t, err)
		s.pass(3 * time.Second)
		wait := s.onlyWait(waiter)
		assert.Equal(t, need, wait.Need)
		assert.Equal(t, waiter.peer.name, wait.Peer.Host)
		assert.Equal(t, large, wait.Bytes)
		assert.InDelta(t, 3, wait.Seconds, 0.13)

		s.b.stopped = false
		s.finish(time.Second)
		assert.Empty(t, waiter.engine.Snapshot().Waits)
	}
}

func TestASmallSendThatIsDoneButUndeliveredIsAWait(t *testing.T) {
	s := newScenario(t, oneRail, 8)
	s.a.rails[0].Silence(true, true)
	s.run(3 * time.Second)
	require.True(t, s.sent())
	wait := s.onlyWait(s.a)
	assert.Equal(t, monitor.Delivery, wait.Need)
	assert.InDelta(t, 3, wait.Seconds, 0.13)
	assert.Equal(t, []string{"b b0"}, s.a.engine.Snapshot().Rails[0].FailedRoutes)
}

func TestBytesAreBookedOnTheRailThatCarriedThem(t *testing.T) {
	s := newScenario(t, withStandby, large, 8)
	s.a.setLink(0, false)
	s.finish(time.Second)
	require.NoError(t, s.traffic.close())
	s.pass(time.Second)

	sender, receiver := s.a.engine.Snapshot(), s.b.engine.Snapshot()
	assert.Zero(t, sender.Comms)
	assert.True(t, sender.Rails[0].LinkDown)
	require.Len(t, sender.Flows, 2)
	peer := sender.Flows[0].Peer
	assert.Equal(t, []monitor.Flow{{Rail: "a0", Peer: peer, Failovers: 1}, {Rail: "a1", Peer: peer, Sent: large + 8}}, sender.Flows)
	require.Len(t, receiver.Flows, 1)
	assert.Equal(t, "b1", receiver.Flows[0].Rail)
	assert.EqualValues(t, large+8, receiver.Flows[0].Received)
}

func TestALateReceiverAddsNothingToALinksTime(t *testing.T) {
	for _, rails := range []shape{oneRail, streaming} {
		s := newScenario(t, rails, large)
		s.sendOnly(3 * time.Second)
		s.finish(time.Second)
		links := slices.Concat(s.a.engine.Snapshot().Links, s.b.engine.Snapshot().Links)
		require.Len(t, links, 1)
		assert.Equal(t, rails.rail.Streams, links[0].Inbound)
		assert.EqualValues(t, large, links[0].Total.Bytes)
		assert.Less(t, links[0].Total.Busy, 1.0)
	}
}
