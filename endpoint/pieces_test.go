package endpoint_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/endpoint/transport"
)

func TestOneMessageIsSharedByAllRails(t *testing.T) {
	const rails = 4
	s := newScenario(t, shape{rail: transport.RailInfo{WriteDepth: 8}, deviceRails: rails}, large, large)
	later := s.toSend[1:]
	s.toSend = s.toSend[:1]
	s.run(100 * time.Millisecond) // for the bulk paths to come up

	landed := make([]int, rails)
	for i, rail := range s.b.rails {
		rail.Tamper(func(event transport.Event) []transport.Event {
			if event.Kind == transport.Landed {
				landed[i] += event.Length
			}
			return []transport.Event{event}
		})
	}
	s.toSend = later
	s.finish(time.Second)
	assert.Equal(t, slices.Repeat([]int{large / rails}, rails), landed)
}
