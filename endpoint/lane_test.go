package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var ends = map[string]int{"at the sender": 0, "at the receiver": 1}

func TestTheOnlyRailOutlivesAnErrorOfItsCompletionQueue(t *testing.T) {
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, oneRail, large, 8)
			rail := s.hosts()[end].rails[0]
			rail.FailQueue(errNIC)
			s.finish(100 * time.Millisecond)
			assert.Len(t, containing(s.a.warnings, "the completion queue of "+rail.Info().Name+" failed: "+errNIC.Error()), 1)
			assert.Equal(t, 1, rail.OpenLanes())
		})
	}
}

func TestANewCommUsesARailWhoseCompletionQueueFailedWhileIdle(t *testing.T) {
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, withStandby)
			require.NoError(t, s.traffic.close())
			s.pass(time.Second)
			s.hosts()[end].rails[0].FailQueue(errNIC)
			s.pass(time.Minute)
			s.restart(plan{sizes: []int{large, 8}})
			s.finish(50 * time.Millisecond)
			assert.Empty(t, s.a.warnings)
			assert.Zero(t, s.hosts()[end].rails[1].OpenLanes())
		})
	}
}

func TestACommReturnsToARailWhoseCompletionQueueFailed(t *testing.T) {
	s := newScenario(t, withStandby, large)
	s.a.rails[0].FailQueue(errNIC)
	s.finish(50 * time.Millisecond)
	s.pass(5 * time.Second)
	require.Len(t, s.a.alerts, 2)
	assert.Regexp(t, "^failed over, nothing lost: a now reaches b by a1", s.a.alerts[0])
	assert.Regexp(t, "^recovered: .* a0 -> b0 works again", s.a.alerts[1])
}

func TestAFailedLaneIsClosedThoughThePeerIsStopped(t *testing.T) {
	s := newScenario(t, oneRail, large)
	s.b.stopped = true
	s.a.rails[0].FailQueue(errNIC)
	s.settle()
	assert.Zero(t, s.a.rails[0].OpenLanes())
}

func TestAPathThatAFailedLaneCannotFenceFailsItsComm(t *testing.T) {
	s := newScenario(t, withStandby, large)
	require.NoError(t, s.stepReceiver(s.random))
	s.b.rails[0].FailClose(errNIC)
	s.b.rails[0].FailQueue(errNIC)
	s.run(time.Second)
	require.ErrorContains(t, s.recvError, "could not be fenced")
}
