//go:build !race

package netif

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The race detector moves the buffer of a read to the heap.
func TestCountingPacketsAllocatesNothing(t *testing.T) {
	local, peer := sevenPackets(t)
	socket, found := SocketBetween(local, peer, 1), false
	assert.Zero(t, testing.AllocsPerRun(20, func() { _, _, found = socket.Packets() }))
	assert.True(t, found)
}
