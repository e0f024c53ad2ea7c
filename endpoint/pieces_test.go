package endpoint_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/endpoint"
)

func TestOneMessageIsSharedByAllRails(t *testing.T) {
	const rails = 4
	s := newScenario(t, shape{rail: endpoint.RailInfo{WriteDepth: 8}, deviceRails: rails}, large, large)
	later := s.toSend[1:]
	s.toSend = s.toSend[:1]
	s.run(100 * time.Millisecond) // for the bulk paths to come up

	landed := make([]int, rails)
	for i, rail := range s.b.rails {
		rail.Tamper(func(event endpoint.Event) []endpoint.Event {
			if event.Kind == endpoint.Landed {
				landed[i] += event.Length
			}
			return []endpoint.Event{event}
		})
	}
	s.toSend = later
	s.finish(time.Second)
	assert.Equal(t, slices.Repeat([]int{large / rails}, rails), landed)
}
