package endpoint_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
)

var offloading = shape{rail: transport.RailInfo{Offloads: true, WriteDepth: 8}, deviceRails: 1, standbys: 1}

// failNIC fails a completion queue. Now and then that is a reset, which may lose a message.
func (w *world) failNIC(rail *memnet.Rail) {
	if rail.Info().Offloads && w.random.IntN(4) == 0 {
		w.lostPiece = rail.Reset(errNIC) || w.lostPiece
	} else {
		rail.FailQueue(errNIC)
	}
}

// isLostMessage reports whether each of the errors is the loss of a message in a NIC, or
// a sender's close that came before the loss was found.
func isLostMessage(err error) bool {
	if err == nil {
		return false
	}
	for line := range strings.Lines(err.Error()) {
		if !strings.Contains(line, "acknowledged it and never delivered it") && !strings.Contains(line, "the peer closed the connection before") {
			return false
		}
	}
	return true
}

func TestSimulationFindsANICThatBreaksItsWord(t *testing.T) {
	for name, options := range map[string]memnet.Options{"no drain": {NoDrain: true}, "early completion": {EarlyCompletion: true}} {
		var err error
		for seed := uint64(0); seed < 500 && err == nil; seed++ {
			_, err = simulate(seed, options, nil)
		}
		assert.True(t, isLostMessage(err), "%s: %v", name, err)
	}
}

// sendToAStoppedReceiver leaves a send done, and its completion unpolled at the receiver.
func sendToAStoppedReceiver(t *testing.T, both shape) *scenario {
	t.Helper()
	s := newScenario(t, both, large)
	require.NoError(t, s.stepReceiver(s.random))
	s.settle()
	s.b.stopped = true
	for range 2 {
		require.NoError(t, s.stepSender(s.random))
		s.settle()
	}
	require.True(t, s.sent(), "the send waits for the receiver's CPU")
	return s
}

// handleControl has the hosts talk, and polls none of the receiver's lanes.
func (s *scenario) handleControl() {
	for s.b.stopped = false; s.a.handleControl() || s.b.handleControl(); {
		continue
	}
}

func TestASendersCloseOvertakesNoMessage(t *testing.T) {
	s := sendToAStoppedReceiver(t, offloading)
	require.NoError(t, errors.Join(s.outBuffer.Deregister(), s.sender.Close()))
	s.handleControl()
	s.finish(0)
}

func TestRecoveryCountsWhatTheNICHasTaken(t *testing.T) {
	for name, fault := range map[string]func(*scenario){
		"sender's link":    func(s *scenario) { s.a.setLink(0, false) },
		"receiver's link":  func(s *scenario) { s.b.setLink(0, false) },
		"receiver's queue": func(s *scenario) { s.b.rails[0].FailQueue(errNIC) },
	} {
		t.Run(name, func(t *testing.T) {
			s := sendToAStoppedReceiver(t, offloading)
			fault(s)
			s.handleControl()
			s.finish(time.Second)
			s.pass(2 * simStall)
			assert.Empty(t, containing(s.a.warnings, "stall"))
		})
	}
}

func TestAMessageLostInANICsResetFailsTheComm(t *testing.T) {
	s := sendToAStoppedReceiver(t, offloading)
	require.True(t, s.b.rails[0].Reset(errNIC))
	s.b.stopped = false
	s.run(time.Second)
	require.ErrorContains(t, s.recvError, "a message of 102400 bytes (tag 0 sequence 0) is lost")
}

func TestAStoppedReceiverIsReportedAfterItsNICHasAnswered(t *testing.T) {
	s := sendToAStoppedReceiver(t, offloading)
	s.pass(simStall - time.Second)
	require.Empty(t, s.a.warnings)
	s.pass(2 * time.Second)
	assert.Len(t, containing(s.a.warnings, "has 102400 bytes outstanding; the NIC of b has it, and a waits for b to see it"), 1)
	s.b.stopped = false
	s.finish(time.Second)
}

func TestACompletionThatANICDropsIsReportedAndFailsTheComm(t *testing.T) {
	s := newScenario(t, offloading, large)
	once(s.b.rails[0], transport.Landed, 0)
	s.run(simStall + time.Second)
	assert.Len(t, containing(s.b.warnings, "102400 bytes outstanding"), 1)
	require.ErrorContains(t, s.recvError, "is lost")
}

func TestASilentNICIsLeftAndItsMessageSentAgain(t *testing.T) {
	// In one direction the data is lost, and in the other only the NIC's acknowledgement.
	for _, outgoing := range []bool{true, false} {
		s := newScenario(t, offloading, large)
		require.NoError(t, s.stepReceiver(s.random))
		s.settle()
		s.a.rails[0].Silence(outgoing, !outgoing)
		s.finish(2 * time.Second)
	}
}

func TestConfirmedSendsLeaveNoTimerRunning(t *testing.T) {
	s := newScenario(t, offloading, large, large, large)
	s.finish(time.Second)
	s.pass(time.Second / 2)
	assert.False(t, s.a.engine.HasTimedWork() || s.b.engine.HasTimedWork())
	assert.Empty(t, s.a.warnings)
}
