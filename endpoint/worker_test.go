package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommsAreSpreadOverTheWorkers(t *testing.T) {
	both := oneRail
	both.workers = 4
	s := newScenario(t, both, 8)
	lanes := [][2]int{{s.sender.PrimaryLane(), s.receiver.PrimaryLane()}}
	for range 2 {
		more, err := newTraffic(s.network, s.a.device(), s.b.device(), s.random, plan{sizes: []int{8}})
		require.NoError(t, err)
		require.NoError(t, more.connect(s.random, s.settle))
		lanes = append(lanes, [2]int{more.sender.PrimaryLane(), more.receiver.PrimaryLane()})
	}
	assert.Equal(t, [][2]int{{1, 4}, {2, 3}, {1, 4}}, lanes)
}

func TestSmallMessagesNeedNoWorkerToRun(t *testing.T) {
	both := oneRail
	both.workers = 2
	s := newScenario(t, both, 8, slice, 0)
	for calls := 0; !s.finished(); calls++ {
		require.Less(t, calls, 100, "only the ranks' own calls serve the lanes here")
		require.NoError(t, s.stepSender(s.random))
		for s.network.Deliver(s.random.IntN) {
			continue
		}
		require.NoError(t, s.stepReceiver(s.random))
	}
}
