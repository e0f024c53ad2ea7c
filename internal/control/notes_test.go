package control

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/wire"
)

func (l *listener) HandleNote(_ Neighbour, note []byte) { l.notes <- note }
func (l *listener) HandleEnd(_ Neighbour, end End)      { l.ends <- end }

func TestNotesArriveWholeAndInOrderThroughAReset(t *testing.T) {
	t.Parallel()
	caller, called := converse(t)
	for from, to := range map[*peer]*peer{caller: called, called: caller} {
		neighbours := from.node.Neighbours()
		require.Len(t, neighbours, 1)
		sizes := []int{1, notePart, notePart + 1, 3*wire.MaxFrame + 5}
		for i, size := range sizes {
			require.True(t, from.node.SendNote(neighbours[0], bytes.Repeat([]byte{byte(i)}, size)))
		}
		from.eachLink(reset)
		for i, size := range sizes {
			assert.True(t, bytes.Equal(bytes.Repeat([]byte{byte(i)}, size), next(t, to.notes)), "note %d", i)
		}
		from.awaitLinks(t)
	}
}

func TestEachNeighbourIsGreetedOnce(t *testing.T) {
	t.Parallel()
	caller, called := newPeer(t, "caller"), newPeer(t, "called")
	caller.node.Greet([]byte("caller"))
	called.node.Greet([]byte("called"))
	caller.callLocked(t, called.handle(t))
	assert.Equal(t, "caller", string(next(t, called.notes)))
	assert.Equal(t, "called", string(next(t, caller.notes)))
	caller.node.Greet([]byte("again"))
	caller.node.SendNote(caller.node.Neighbours()[0], []byte("next"))
	assert.Equal(t, "next", string(next(t, called.notes)))
}

func TestANeighbourHasDiedOnlyIfItLeavesACommOpen(t *testing.T) {
	t.Parallel()
	caller, called := converse(t)
	neighbour := called.node.Neighbours()[0]
	called.End()
	caller.End()
	assert.Equal(t, Finished, next(t, called.ends))
	assert.False(t, called.node.SendNote(neighbour, []byte("late")))

	caller, called = converse(t)
	caller.node.Close()
	assert.Equal(t, Died, next(t, called.ends))
}
