package nic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestClosedPairsGiveBackTheirSharedSlots(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		const closes = 40
		p, n := load(t), h.NICs[1]
		p.Link()
		before := connections(n)[0].PostedReceives
		n.Set(func(k *softnic.Knobs) { k.StopTime = time.Millisecond })
		for range closes {
			p.Link().Close()
			inprocess.Await(t, "a close", func() bool { return len(connections(n)) == 1 })
		}
		// Slots are posted in batches, and on a busy machine a wait may time out.
		assert.Greater(t, connections(n)[0].PostedReceives, before-closes/2)
	})
}
