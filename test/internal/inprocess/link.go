package inprocess

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

// Link is both ends of a connection.
type Link struct {
	t    testing.TB
	Send *nccl.SendComm
	Recv *nccl.RecvComm
}

// Dial returns once each end has its comm or its error.
func Dial(t testing.TB, sender *nccl.Net, from int, receiver *nccl.Net, to int) (l Link, sendErr, recvErr error) {
	t.Helper()
	handle := nccl.NewHandle()
	defer handle.Free()
	listener, err := receiver.Listen(to, handle)
	require.NoError(t, err)
	l.t = t
	Await(t, "connect and accept", func() bool {
		if l.Send == nil && sendErr == nil {
			l.Send, sendErr = sender.Connect(from, handle)
		}
		if l.Recv == nil && recvErr == nil {
			l.Recv, recvErr = listener.Accept()
		}
		return (l.Send != nil || sendErr != nil) && (l.Recv != nil || recvErr != nil)
	})
	require.NoError(t, listener.Close())
	return l, sendErr, recvErr
}

// Link connects device 0 to device 1.
func (p *Plugin) Link() Link {
	p.t.Helper()
	return p.LinkDevices(0, p, 1)
}

// LinkTo connects device 0 to another node's.
func (p *Plugin) LinkTo(receiver *Plugin) Link {
	p.t.Helper()
	return p.LinkDevices(0, receiver, 0)
}

// LinkDevices requires that the connection is made.
func (p *Plugin) LinkDevices(from int, receiver *Plugin, to int) Link {
	p.t.Helper()
	l, sendErr, recvErr := Dial(p.t, p.Net, from, receiver.Net, to)
	if err := errors.Join(sendErr, recvErr); err != nil {
		require.NoError(p.t, err, "%q", p.TakeWarnings())
	}
	return l
}

// Close closes both ends.
func (l Link) Close() { require.NoError(l.t, errors.Join(l.Send.Close(), l.Recv.Close())) }

// Message is a send and its receive. The test looks at their memory through the
// views, which for GPU memory are other mappings.
type Message struct {
	Source, Destination         nccl.Buffer
	SourceView, DestinationView []byte

	Sending, Receiving nccl.Request
	Sent, Received     bool
}

// NewMessage registers host memory at both ends.
func (l Link) NewMessage(size int) *Message {
	l.t.Helper()
	buffer := func(comm *nccl.Comm) nccl.Buffer {
		memory, err := nccl.Alloc(size)
		require.NoError(l.t, err)
		region, err := comm.RegMr(memory.Bytes(), nccl.PointerHost)
		require.NoError(l.t, err)
		return nccl.Buffer{Data: memory.Bytes(), Region: region}
	}
	m := &Message{Source: buffer(&l.Send.Comm), Destination: buffer(&l.Recv.Comm)}
	m.SourceView, m.DestinationView = m.Source.Data, m.Destination.Data
	return m
}

// Fill writes random bytes, none of which is zero.
func Fill(data []byte) {
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint()), byte(rand.Uint())}).Read(data) // it never fails
	for i := range data {
		data[i] |= 1
	}
}

// Advance posts or tests each end that has no error yet.
func (l Link) Advance(m *Message, sendErr, recvErr *error) {
	switch {
	case m.Received || *recvErr != nil:
	case m.Receiving.Posted():
		m.Received, *recvErr = m.Receiving.Test(nil)
	default:
		m.Receiving, *recvErr = l.Recv.Irecv(m.Destination)
	}
	switch {
	case m.Sent || *sendErr != nil:
	case m.Sending.Posted():
		m.Sent, *sendErr = m.Sending.Test(nil)
	default:
		Fill(m.SourceView)
		m.Sending, *sendErr = l.Send.Isend(m.Source)
	}
}

// Try returns once each end has finished all the messages or has failed.
func (l Link) Try(messages ...*Message) (sendErr, recvErr error) {
	l.t.Helper()
	Await(l.t, "a transfer", func() bool {
		sent, received := true, true
		for _, m := range messages {
			l.Advance(m, &sendErr, &recvErr)
			sent, received = sent && m.Sent, received && m.Received
		}
		return (sent || sendErr != nil) && (received || recvErr != nil)
	})
	return sendErr, recvErr
}

// Deliver requires that the messages arrive intact.
func (l Link) Deliver(messages ...*Message) {
	l.t.Helper()
	require.NoError(l.t, errors.Join(l.Try(messages...)))
	for _, m := range messages {
		require.True(l.t, m.Intact(), "%d bytes arrived changed", len(m.SourceView))
	}
}

// Carry delivers host memory of each size in turn.
func (l Link) Carry(sizes ...int) {
	l.t.Helper()
	for _, size := range sizes {
		l.Deliver(l.NewMessage(size))
	}
}

// PostReceive posts the message's receive and tests it once, which grants its buffer.
func (l Link) PostReceive(m *Message) {
	l.t.Helper()
	var err error
	m.Receiving, err = l.Recv.Irecv(m.Destination)
	require.NoError(l.t, err)
	m.Received, err = m.Receiving.Test(nil)
	require.NoError(l.t, err)
}

// Flush flushes the message's destination, and reports whether the plugin had anything to do.
func (l Link) Flush(m *Message) (posted bool) {
	l.t.Helper()
	request, err := l.Recv.Iflush(m.Destination)
	require.NoError(l.t, err)
	if request.Posted() {
		Await(l.t, "a flush", func() bool {
			done, err := request.Test(nil)
			require.NoError(l.t, err)
			return done
		})
	}
	return request.Posted()
}

// Reset lets the message be sent again.
func (m *Message) Reset() {
	m.Sending, m.Receiving, m.Sent, m.Received = nccl.Request{}, nccl.Request{}, false, false
}

// Intact reports whether the destination shows the source's bytes.
func (m *Message) Intact() bool { return slices.Equal(m.SourceView, m.DestinationView) }
