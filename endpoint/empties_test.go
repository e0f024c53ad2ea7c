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

// watchParcels lists the sizes of the sends in each small parcel that reaches the receiver.
func (s *scenario) watchParcels() *[][]int {
	var parcels [][]int
	s.b.rails[0].Tamper(func(event transport.Event) []transport.Event {
		var parcel wire.DataMsg
		if event.Kind == transport.Received && parcel.Decode(event.Message) == nil && parcel.Kind == wire.Small {
			parcels = append(parcels, append([]int{len(parcel.Payload)}, make([]int, parcel.ZeroCount)...))
		}
		return []transport.Event{event}
	})
	return &parcels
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
		both    shape
		sizes   []int
		parcels [][]int
	}{
		"once they have followed one": {oneRail, []int{slice, 0, slice, 0, slice, 0}, [][]int{{slice}, {0}, {slice, 0}, {slice, 0}}},
		"until none follows":          {oneRail, []int{slice, 0, slice, slice, slice, 0}, [][]int{{slice}, {0}, {slice}, {slice}, {slice}, {0}}},
		"not on a short one":          {oneRail, []int{16, 0, 16, 0}, [][]int{{16}, {0}, {16}, {0}}},
		"not on hardware":             {hardware, []int{slice / 2, 0, slice / 2, 0}, [][]int{{slice / 2}, {0}, {slice / 2}, {0}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, c.both, c.sizes...)
			parcels := s.watchParcels()
			s.offer(len(c.sizes))
			s.finish(time.Second)
			assert.Equal(t, c.parcels, *parcels)
		})
	}
}

func TestASliceThatIsHeldBackStillLeaves(t *testing.T) {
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
			parcels := s.watchParcels()
			held := s.offer(3)
			s.settle()
			require.Len(t, *parcels, 2)
			then(s, held)
			assert.Len(t, *parcels, 3)
		})
	}
}
