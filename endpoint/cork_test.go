package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/wire"
)

const slice = 16 << 10

// watchMessages lists the sizes of the sends in each small message that reaches the receiver.
func (s *scenario) watchMessages() *[][]int {
	var messages [][]int
	s.b.rails[0].Tamper(func(event transport.Event) []transport.Event {
		var small wire.DataMsg
		if event.Kind == transport.Received && small.Decode(event.Message) == nil && small.Kind == wire.Small {
			messages = append(messages, append([]int{len(small.Payload)}, make([]int, small.ZeroCount)...))
		}
		return []transport.Event{event}
	})
	return &messages
}

// offer sends the next planned messages, and tests none.
func (s *scenario) offer(count int) (last endpoint.Request) {
	for _, m := range s.toSend[:count] {
		var err error
		last, err = s.sender.Send(s.outBuffer, m.source, m.tag)
		require.NoError(s.t, err)
		s.sending = append(s.sending, sentRequest{last, m})
	}
	s.toSend = s.toSend[count:]
	return last
}

func TestEmptySendsRideOnTheSliceBeforeThem(t *testing.T) {
	hardware := shape{deviceRails: 1}
	for name, c := range map[string]struct {
		both     shape
		sizes    []int
		messages [][]int
	}{
		"once they have followed one": {oneRail, []int{slice, 0, slice, 0, slice, 0}, [][]int{{slice}, {0}, {slice, 0}, {slice, 0}}},
		"until none follows":          {oneRail, []int{slice, 0, slice, slice, slice, 0}, [][]int{{slice}, {0}, {slice}, {slice}, {slice}, {0}}},
		"not on a short one":          {oneRail, []int{16, 0, 16, 0}, [][]int{{16}, {0}, {16}, {0}}},
		"not on hardware":             {hardware, []int{slice / 2, 0, slice / 2, 0}, [][]int{{slice / 2}, {0}, {slice / 2}, {0}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, c.both, c.sizes...)
			messages := s.watchMessages()
			s.offer(len(c.sizes))
			s.finish(time.Second)
			assert.Equal(t, c.messages, *messages)
		})
	}
}

func TestASliceThatIsCorkedStillLeaves(t *testing.T) {
	for name, then := range map[string]func(*scenario, endpoint.Request){
		"when it is tested": func(s *scenario, held endpoint.Request) {
			_, done, err := s.sender.Test(held)
			require.NoError(s.t, err)
			require.True(s.t, done)
			s.settle()
		},
		"with no further call": func(s *scenario, _ endpoint.Request) {
			s.until(20*time.Millisecond, func() bool { return false })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, oneRail, slice, 0, slice)
			messages := s.watchMessages()
			held := s.offer(3)
			s.settle()
			require.Len(t, *messages, 2)
			then(s, held)
			assert.Len(t, *messages, 3)
		})
	}
}
