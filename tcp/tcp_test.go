package tcp

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/sys/alloctest"
	"weft/internal/wire"
)

// overBuffers is more than the two sockets of a connection hold.
const overBuffers = 64 << 20

var bulk = transport.PathSpec{Bulk: true}

func TestPathsOfBothDirectionsShareOneSocket(t *testing.T) {
	twoHosts(t, func(t *testing.T, a, b *host) {
		var ends [][2]*end
		for range 10 { // all at once, as NCCL connects
			out, in := dial(a, b, transport.PathSpec{})
			back, backIn := dial(b, a, transport.PathSpec{})
			ends = append(ends, [2]*end{out, in}, [2]*end{back, backIn})
		}
		for _, pair := range ends {
			pollUntil(func() bool { return len(pair[0].got(transport.Up)) == 1 }, a, b)
			exchange(pair[0], pair[1])
		}
		assert.Equal(t, [2]int{1, 1}, [2]int{len(a.lane.conns), len(b.lane.conns)})
		for _, pair := range ends {
			require.NoError(t, errors.Join(pair[0].Close(), pair[1].Close()))
		}
		pollUntil(func() bool { return len(a.lane.conns)+len(b.lane.conns) == 0 }, a, b)
	})
}

func TestEachTrafficClassHasItsSocketAndMarksIt(t *testing.T) {
	for address, option := range map[string][2]int{"127.0.0.1": {unix.IPPROTO_IP, unix.IP_TOS}, "::1": {unix.IPPROTO_IPV6, unix.IPV6_TCLASS}} {
		a, b := newHost(t, address), newHost(t, address)
		for class, want := range map[int]int{transport.NoTrafficClass: 0, 106: 26 << 2} {
			for _, isBulk := range []bool{false, true} {
				sender, receiver := connect(a, b, transport.PathSpec{TrafficClass: class, Bulk: isBulk})
				for _, e := range []*end{sender, receiver} {
					marked, err := unix.GetsockoptInt(int(e.conn.fd), option[0], option[1])
					require.NoError(t, err)
					assert.Equal(t, want, marked&^3, address)
				}
			}
		}
		assert.Len(t, a.lane.conns, 4)
	}
}

func TestClosingAPathDropsItsFramesAndDisturbsNoOther(t *testing.T) {
	twoHosts(t, func(t *testing.T, a, b *host) {
		staying, stayingIn := connect(a, b, transport.PathSpec{})
		leaving, leavingIn := connect(a, b, transport.PathSpec{})
		const count = 3000 // which fills the socket, so that the close comes in the middle of a frame
		longest := pattern(maxMessage, 0)
		for i := range count {
			leaving.send(longest)
			staying.send(pattern(wire.HeaderSize+i, byte(i)))
		}
		require.NotEmpty(t, staying.conn.out)
		require.NoError(t, errors.Join(leaving.Close(), leavingIn.Close()))
		b.events = nil
		pollUntil(func() bool { return len(b.events) >= count }, a, b)
		require.Len(t, stayingIn.got(transport.Received), count)
		for i, event := range b.events {
			require.True(t, bytes.Equal(pattern(wire.HeaderSize+i, byte(i)), event.Message), "message %d", i)
		}
		assert.Empty(t, staying.got(transport.Down))
	})
}

func TestABrokenSharedSocketTakesDownItsPathsAndIsReplaced(t *testing.T) {
	twoHosts(t, func(t *testing.T, a, b *host) {
		out, in := connect(a, b, transport.PathSpec{})
		back, backIn := connect(b, a, transport.PathSpec{})
		require.NoError(t, unix.Shutdown(int(out.conn.fd), unix.SHUT_RDWR))
		for _, e := range []*end{out, in, back, backIn} {
			pollUntil(func() bool { return len(e.got(transport.Down)) == 1 }, a, b)
		}
		fresh, _ := connect(a, b, transport.PathSpec{})
		assert.NotSame(t, out.conn, fresh.conn)
	})
}

func TestAPieceWaitsInItsSocketUntilItHasAPlace(t *testing.T) {
	twoHosts(t, func(t *testing.T, a, b *host) {
		other, otherIn := connect(a, b, transport.PathSpec{})
		sender, receiver := connect(a, b, bulk)
		data := pattern(overBuffers, 1)
		sender.stream(whole(len(data)), data)
		sender.send(pattern(wire.HeaderSize, 2))
		pollUntil(func() bool { return receiver.asked > 0 }, a, b)
		exchange(other, otherIn)
		require.Equal(t, 1, receiver.asked)
		require.Len(t, receiver.got(transport.Received), 1, "the message is behind the piece")

		receiver.memory = make([]byte, len(data))
		receiver.Resume()
		pollUntil(func() bool { return len(receiver.got(transport.Received)) == 2 }, a, b)
		assert.Equal(t, []transport.Event{{Kind: transport.Landed, Path: receiver.id, Length: len(data)}}, receiver.got(transport.Landed))
		assert.True(t, bytes.Equal(data, receiver.memory))
		stats := sender.Stats()
		assert.Greater(t, stats.AckedBytes, uint64(len(data)/2))
		assert.Positive(t, stats.RoundTrip)
	})
}

func TestClosingEitherEndOfABulkPathIsAFence(t *testing.T) {
	for name, senderCloses := range map[string]bool{"the sender's": true, "the receiver's": false} {
		t.Run(name, func(t *testing.T) {
			a, b := newHost(t, "127.0.0.1"), newHost(t, "127.0.0.1")
			sender, receiver := connect(a, b, bulk)
			data := pattern(overBuffers, 1)
			receiver.memory = make([]byte, len(data))
			sender.stream(whole(len(data)), data)
			pollUntil(func() bool { return receiver.memory[0] != 0 }, b, a)
			if senderCloses {
				require.NoError(t, sender.Close())
				copy(data, bytes.Repeat([]byte{1}, len(data)))
				pollUntil(func() bool { return len(receiver.got(transport.Down)) > 0 }, a, b)
				assert.Equal(t, -1, bytes.IndexByte(receiver.memory, 1), "bytes from after the close have left")
			} else {
				require.NoError(t, receiver.Close())
				clear(receiver.memory)
				pollUntil(func() bool { return len(sender.got(transport.Down)) > 0 }, a, b)
				assert.Equal(t, len(data), bytes.Count(receiver.memory, []byte{0}), "bytes have landed after the close")
			}
			assert.Empty(t, receiver.got(transport.Landed))
		})
	}
}

func TestAWaitEndsForWorkThatAnotherThreadLeaves(t *testing.T) {
	a, b := newHost(t, "127.0.0.1"), newHost(t, "127.0.0.1")
	sender, receiver := connect(a, b, bulk)
	sender.stream(whole(8), pattern(8, 0))
	pollUntil(func() bool { return receiver.asked > 0 }, a, b)
	require.NoError(t, b.lane.Arm())
	require.Zero(t, b.poll())
	require.NoError(t, b.lane.Wait(time.Millisecond)) // which takes the listener's Wake
	require.False(t, b.lane.hasWork.Load() || b.lane.sleeper.Readable(), "a paused path keeps its lane awake")

	woke := make(chan error, 1)
	go func() { woke <- b.lane.Wait(transport.Forever) }()
	time.Sleep(10 * time.Millisecond)
	receiver.Resume()
	select {
	case err := <-woke:
		require.NoError(t, err)
	case <-time.After(patience):
		require.Fail(t, "the lane sleeps on")
	}
}

func TestNoWarmMessageOrPieceAllocates(t *testing.T) {
	a, b := newHost(t, "127.0.0.1"), newHost(t, "127.0.0.1")
	small, _ := connect(a, b, transport.PathSpec{})
	large, largeIn := connect(a, b, bulk)
	connect(a, b, bulk) // with which the lanes ask epoll
	message, data, piece := pattern(maxMessage, 0), pattern(256<<10, 0), whole(256<<10)
	largeIn.memory = make([]byte, len(data))
	var err error
	var events [32]transport.Event
	transfer := func() {
		for range 200 {
			const burst = wire.Window / maxMessage // as when a comm's credit comes back
			for range burst {
				err = errors.Join(err, small.Send(1, message, nil))
			}
			err = errors.Join(err, small.Submit(), large.Stream(2, &piece, data), large.Submit())
			large.Stats()
			for left := 2*burst + 2; left > 0 && err == nil; {
				for _, h := range [...]*host{a, b} {
					var count int
					count, err = h.lane.Poll(events[:])
					for _, event := range events[:count] {
						if event.Kind != transport.Moved {
							left--
						}
					}
				}
			}
		}
	}
	transfer()
	// How far these grow depends on the kernel's timing.
	a.lane.events, b.lane.events = make([]transport.Event, 0, 1000), make([]transport.Event, 0, 1000)
	small.conn.out = make([]byte, 0, 3*wire.Window/2)
	assert.Empty(t, alloctest.Places(transfer))
	require.NoError(t, err)
}
