package verbs

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

// link is both ends of a connection.
type link struct {
	t    *testing.T
	send *nccl.SendComm
	recv *nccl.RecvComm
}

// dial returns once each end has its comm or its error.
func dial(t *testing.T, sender *nccl.Net, from int, receiver *nccl.Net, to int) (l link, sendErr, recvErr error) {
	t.Helper()
	handle := nccl.NewHandle()
	defer handle.Free()
	listener, err := receiver.Listen(to, handle)
	require.NoError(t, err)
	l.t = t
	await(t, "connect and accept", func() bool {
		if l.send == nil && sendErr == nil {
			l.send, sendErr = sender.Connect(from, handle)
		}
		if l.recv == nil && recvErr == nil {
			l.recv, recvErr = listener.Accept()
		}
		return (l.send != nil || sendErr != nil) && (l.recv != nil || recvErr != nil)
	})
	require.NoError(t, listener.Close())
	return l, sendErr, recvErr
}

// connect goes from device 0 to device 1.
func (p *plugin) connect() link {
	p.t.Helper()
	l, sendErr, recvErr := dial(p.t, p.Net, 0, p.Net, 1)
	if err := errors.Join(sendErr, recvErr); err != nil {
		require.NoError(p.t, err, "%q", p.takeWarnings())
	}
	return l
}

func (l link) close() { require.NoError(l.t, errors.Join(l.send.Close(), l.recv.Close())) }

// message is a send and its receive. The test looks at their memory through the
// views, which for GPU memory are other mappings.
type message struct {
	source, destination         nccl.Buffer
	sourceView, destinationView []byte

	sending, receiving nccl.Request
	sent, received     bool
}

func (l link) newMessage(size int) *message {
	l.t.Helper()
	buffer := func(comm *nccl.Comm) nccl.Buffer {
		memory, err := nccl.Alloc(size)
		require.NoError(l.t, err)
		region, err := comm.RegMr(memory.Bytes(), nccl.PointerHost)
		require.NoError(l.t, err)
		return nccl.Buffer{Data: memory.Bytes(), Region: region}
	}
	m := &message{source: buffer(&l.send.Comm), destination: buffer(&l.recv.Comm)}
	m.sourceView, m.destinationView = m.source.Data, m.destination.Data
	return m
}

func fill(data []byte) {
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint()), byte(rand.Uint())}).Read(data)
} // it never fails

// advance posts or tests each end that has no error yet.
func (l link) advance(m *message, sendErr, recvErr *error) {
	switch {
	case m.received || *recvErr != nil:
	case m.receiving.Posted():
		m.received, *recvErr = m.receiving.Test(nil)
	default:
		m.receiving, *recvErr = l.recv.Irecv(m.destination)
	}
	switch {
	case m.sent || *sendErr != nil:
	case m.sending.Posted():
		m.sent, *sendErr = m.sending.Test(nil)
	default:
		fill(m.sourceView)
		m.sending, *sendErr = l.send.Isend(m.source)
	}
}

// try returns once each end has finished all the messages or has failed.
func (l link) try(messages ...*message) (sendErr, recvErr error) {
	l.t.Helper()
	await(l.t, "a transfer", func() bool {
		sent, received := true, true
		for _, m := range messages {
			l.advance(m, &sendErr, &recvErr)
			sent, received = sent && m.sent, received && m.received
		}
		return (sent || sendErr != nil) && (received || recvErr != nil)
	})
	return sendErr, recvErr
}

// deliver requires that the messages arrive intact.
func (l link) deliver(messages ...*message) {
	l.t.Helper()
	require.NoError(l.t, errors.Join(l.try(messages...)))
	for _, m := range messages {
		require.True(l.t, slices.Equal(m.sourceView, m.destinationView), "%d bytes arrived changed", len(m.sourceView))
	}
}

// carry delivers host memory of each size in turn.
func (l link) carry(sizes ...int) {
	l.t.Helper()
	for _, size := range sizes {
		l.deliver(l.newMessage(size))
	}
}
