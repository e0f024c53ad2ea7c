package inprocess

import (
	"errors"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

// Group is one receive of several buffers, and a send for each.
type Group struct {
	Link
	messages []*Message
	receive  nccl.Request
}

// PostGroup posts the receive.
func (l Link) PostGroup(sizes ...int) Group {
	l.t.Helper()
	g := Group{Link: l}
	var buffers []nccl.Buffer
	for tag, size := range sizes {
		m := l.NewMessage(size)
		m.Source.Tag, m.Destination.Tag, m.Received = tag, tag, true
		g.messages, buffers = append(g.messages, m), append(buffers, m.Destination)
	}
	Await(l.t, "room for a group", func() bool {
		var err error
		g.receive, err = l.Recv.Irecv(buffers...)
		require.NoError(l.t, err)
		return g.receive.Posted()
	})
	return g
}

// Deliver sends the last tag first, and requires that all arrive intact.
func (g Group) Deliver() {
	g.t.Helper()
	var received bool
	Await(g.t, "a group", func() bool {
		var sendErr, recvErr error
		sent := true
		for i := range g.messages {
			m := g.messages[len(g.messages)-1-i]
			g.Advance(m, &sendErr, &recvErr)
			sent = sent && m.Sent
		}
		if !received {
			received, recvErr = g.receive.Test(nil)
		}
		require.NoError(g.t, errors.Join(sendErr, recvErr))
		return sent && received
	})
	g.Link.Deliver(g.messages...)
}
