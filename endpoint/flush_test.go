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
)

var (
	gpuWithStandby = shape{rail: gpuRail, deviceRails: 1, standbys: 1}
	errNIC         = errors.New("the NIC reported a failure")
)

// deliverNext lets one more message arrive, with no flush asked for.
func (s *scenario) deliverNext() *message {
	s.t.Helper()
	m := s.messages[s.received]
	s.toSend, s.toPost, s.flushes = []*message{m}, []*message{m}, false
	for before := s.received; s.received == before; {
		require.Less(s.t, s.now.Sub(time.Unix(1e9, 0)), time.Minute)
		s.run(endpoint.Tick)
		require.NoError(s.t, errors.Join(s.sendError, s.recvError))
	}
	return m
}

// flush returns a function that tests it once.
func (s *scenario) flush(m *message) (test func() (bool, error)) {
	id, err := s.receiver.Flush([]endpoint.Posting{{Buffer: s.inBuffer, Data: m.destination}})
	require.NoError(s.t, err)
	return func() (done bool, err error) {
		if id != endpoint.NoRequest {
			_, done, err = s.receiver.Test(id, new([endpoint.MaxGroup]int32))
		}
		return done || id == endpoint.NoRequest, err
	}
}

func (s *scenario) requireDone(test func() (bool, error), want bool) {
	s.t.Helper()
	done, err := test()
	require.NoError(s.t, err)
	require.Equal(s.t, want, done)
}

func TestAFlushThatCannotReadWaitsForTheFence(t *testing.T) {
	for name, strike := range map[string]func(*scenario){
		"the read fails":     func(s *scenario) { s.b.rails[0].FailRead(errNIC) },
		"the link goes down": func(s *scenario) { s.b.rails[0].FailRead(errNIC); s.b.setLink(0, false) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, gpuWithStandby, large, large)
			first := s.deliverNext()
			s.a.stopped = true // the sender leads the recovery, and so the fence
			strike(s)
			s.settle()
			flush := s.flush(first)
			s.pass(time.Second)
			s.requireDone(flush, false)
			s.a.stopped = false
			s.settle()
			s.requireDone(flush, true)
			assert.False(t, s.b.rails[0].Unseen(first.destination))

			// The error stays with the rail.
			second := s.deliverNext()
			flush = s.flush(second)
			s.settle()
			s.requireDone(flush, true)
			assert.Equal(t, 1, s.b.rails[0].Flushes()+s.b.rails[1].Flushes())
		})
	}
}

func TestAFlushEndsWithTheCloseOfAFailedLane(t *testing.T) {
	s := newScenario(t, gpuWithStandby, large, large)
	first := s.deliverNext()
	s.a.stopped = true
	s.b.rails[0].FailQueue(errNIC)
	flush := s.flush(first)
	s.requireDone(flush, false)
	s.settle()
	s.requireDone(flush, true)
	assert.False(t, s.b.rails[0].Unseen(first.destination))

	// The error stays with the lane.
	s.a.stopped = false
	second := s.deliverNext()
	flush = s.flush(second)
	s.settle()
	s.requireDone(flush, true)
	assert.Equal(t, 2, s.b.rails[0].Flushes(), "the one whose completion was lost, and one on the new lane")
}

func TestReadsThatKeepFailingAreAnError(t *testing.T) {
	s := newScenario(t, shape{rail: gpuRail, deviceRails: 1}, slices.Repeat([]int{large}, 8)...)
	var err error
	for range s.messages {
		s.b.rails[0].FailRead(errNIC)
		flush := s.flush(s.deliverNext())
		s.settle()
		if _, err = flush(); err != nil {
			break
		}
	}
	require.ErrorContains(t, err, "flush GPU memory on b0: the NIC reported a failure")
}

func TestAReceiveByAStandbyWaitsForItsFlushThoughTheSenderHasClosed(t *testing.T) {
	s := newScenario(t, gpuWithStandby, large)
	s.closeWhenSent = true
	s.b.setLink(0, false)
	s.settle()
	var held []transport.Event
	isPath := map[transport.PathID]bool{} // the loop receives nothing
	s.b.rails[1].Tamper(func(event transport.Event) []transport.Event {
		if isPath[event.Path] = isPath[event.Path] || event.Kind == transport.Received; !isPath[event.Path] {
			held = append(held, event)
			return nil
		}
		return []transport.Event{event}
	})
	s.run(time.Second)
	require.True(t, s.senderClosed)
	require.Len(t, held, 1)
	require.NoError(t, s.recvError)
	assert.Zero(t, s.received)
}

// A write that the PCI bus drops still completes, so only the read shows the refusal.
func TestNoFenceStandsInForAReadThatWasRefused(t *testing.T) {
	s := newScenario(t, gpuWithStandby, large)
	s.b.setLink(0, false)
	s.settle()
	s.b.rails[1].FailRead(transport.Permanent(errNIC))
	s.run(2 * time.Second)
	assert.Zero(t, s.received)
	require.ErrorContains(t, s.recvError, "flush GPU memory on b1: the NIC reported a failure")
}

func TestAFlushEndsThoughALinkDiesAfterTheCommHasLeftIt(t *testing.T) {
	for name, flushesFirst := range map[string]bool{"before the flush": false, "during the flush": true} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, gpuWithStandby, large, large)
			s.deliverNext()
			s.b.rails[0].Silence(true, true)
			m := s.deliverNext()
			s.b.rails[0].Tamper(func(transport.Event) []transport.Event { return nil })
			s.b.setLink(0, flushesFirst)
			flush := s.flush(m)
			s.b.setLink(0, false)
			s.settle()
			s.requireDone(flush, true)
		})
	}
}

func TestAFailedCloseOfAPathThatCarriedNothingSpoilsNoFlush(t *testing.T) {
	s := newScenario(t, gpuWithStandby, large, large)
	s.b.setLink(0, false)
	s.deliverNext()
	s.b.rails[0].FailClose(errNIC)
	s.b.setLink(0, true)
	s.pass(5 * time.Second)
	require.NotEmpty(t, containing(s.b.warnings, errNIC.Error()), "the path that tried the repaired rail")
	m := s.deliverNext()
	s.b.rails[0].Tamper(func(transport.Event) []transport.Event { return nil })
	s.requireDone(s.flush(m), false)
}
