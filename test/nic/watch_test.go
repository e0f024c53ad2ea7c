package nic

// C answers most tests that find nothing. These show that it then hides nothing.

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// postWatched leaves a receive that C is ready to answer for.
func postWatched(t *testing.T, l inprocess.Link) *inprocess.Message {
	m := l.NewMessage(4096)
	l.PostReceive(m)
	require.False(t, isDone(t, m.Receiving))
	return m
}

func TestAWatchedRequestShowsAnAbortAtOnce(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(*softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		l := p.Link()
		m := postWatched(t, l)
		require.NoError(t, l.Recv.DeregMr(m.Destination.Region))
		for range 2 {
			_, err := m.Receiving.Test(nil)
			assert.Error(t, err)
		}
	})
}

func TestAWatchEndsWithItsComm(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(*softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		closed := p.Link()
		stale := postWatched(t, closed)
		closed.Close()
		// This one takes the place of the first.
		l := p.Link()
		m := postWatched(t, l)
		_, err := stale.Receiving.Test(nil)
		require.ErrorIs(t, err, nccl.InternalError)
		l.Deliver(m)
	})
}

func TestAWatchedRequestNeedsFewTestsOnceItsMessageIsThere(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		for _, n := range h.NICs {
			n.Set(softnic.TakeNoTime)
		}
		l := load(t).Link()
		const messages = 200
		prompt := 0
		for range messages {
			m := postWatched(t, l)
			var sendErr, recvErr error
			m.Received = true // for now
			inprocess.Await(t, "a send", func() bool {
				l.Advance(m, &sendErr, &recvErr)
				return m.Sent
			})
			if m.Received = isDone(t, m.Receiving); m.Received {
				prompt++
			}
			l.Deliver(m)
		}
		// The lane's thread may be in the midst of it.
		assert.Greater(t, prompt, messages/2)
	})
}
