package faults

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/tool/nccl"
	"weft/internal/wire"
	"weft/test/built"
)

func TestForeignHandle(t *testing.T) {
	sender := start(t)
	for _, handle := range []nccl.Handle{
		{},
		{2, 0, 0xc3, 0x50, 127, 0, 0, 1}, // a socket address, as NCCL's own transports write
	} {
		failWithin(t, promptly, nccl.InvalidUsage, sender.dial(0, handle).complete)
		sender.warnedOnce("handle", "NCCL_NET")
	}
	exchange(t, sender, start(t))
}

func TestEveryCorruptByteOfAHandle(t *testing.T) {
	sender, receiver := start(t), start(t)
	for offset := range nccl.HandleSize {
		for _, flipped := range []byte{0x01, 0xff} {
			recv := receiver.listen(0)
			corrupt := recv.handle
			corrupt[offset] ^= flipped
			send := sender.dial(0, corrupt)
			if tryExchange(t, send, recv) != nil {
				require.Error(t, send.complete.err, "byte %d: only connect may fail", offset)
				sender.warnedOnce("handle")
			}
			send.close()
			recv.close()
		}
	}
	exchange(t, sender, receiver)
}

func TestHandleWithAnotherSecret(t *testing.T) {
	sender, recv := start(t), start(t).listen(0)
	stale := recv.decodedHandle()
	stale.Secret[0]++
	failWithin(t, promptly, nccl.RemoteError, sender.dial(0, stale.Encode()).complete)
	sender.warnedOnce("handle")
	require.NoError(t, tryExchange(t, sender.dial(0, recv.handle), recv))
}

func TestReleasesThatCannotTalkAreBothNamed(t *testing.T) {
	alpha, beta := twoHosts(t)
	sender, recv := startOn(t, alpha), startOn(t, beta).listen(0)
	first := recv.decodedHandle()
	first.Release, first.Versions = "0.1.0", wire.Versions{Oldest: 1, Newest: 1}

	failWithin(t, promptly, nccl.InvalidUsage, sender.dial(0, first.Encode()).complete)
	sender.warnedOnce(fmt.Sprintf("alpha runs weft %s with wire version %d", config.Release, wire.Spoken().Newest),
		"beta runs weft 0.1.0 with wire version 1")
}

// The receive buffer ends at an inaccessible page, so an overrun would not pass.
func TestSendLargerThanItsReceive(t *testing.T) {
	for _, c := range []struct{ sent, room int }{{1001, 1000}, {large, 1000}, {large + 1, large}} {
		t.Run(fmt.Sprintf("%d into %d", c.sent, c.room), func(t *testing.T) {
			send, recv := connect(t, start(t), start(t))
			sending := send.message(c.sent)
			receiving := recv.message(c.room)
			require.True(t, poll(patience, sending, receiving), "one end hangs")
			require.ErrorIs(t, receiving.err, nccl.InvalidUsage)
			recv.warnedOnce(fmt.Sprint(c.sent), fmt.Sprint(c.room))

			// A small send is done once it is copied, so the news may come with a later one.
			if sending.done && c.sent < large {
				sending = send.message(large)
			}
			failWithin(t, promptly, nccl.InvalidUsage, sending)
			send.warnedOnce(fmt.Sprint(c.sent), fmt.Sprint(c.room))
			send.close()
			recv.close()
		})
	}
}

// The race detector dies of a wild access before Go can turn it into a panic.
func startPlain(t *testing.T) *rank {
	t.Helper()
	return setup{library: built.PlainLibrary(t)}.start(t)
}

func TestPanicOnAnUnwritableHandle(t *testing.T) {
	r := startPlain(t)
	_, err := r.call(order{Verb: doListen, ReadOnly: true})
	require.ErrorIs(t, err, nccl.InternalError)
	r.warnedOnce("panic")
}

func TestPanicOnAnUnmappedBuffer(t *testing.T) {
	forEachRole(t, func(t *testing.T, role role) {
		send, recv := connect(t, startPlain(t), startPlain(t))
		faulty, peer := role.pick(send, recv)
		doomed, awaited := faulty.message(small), peer.message(small)
		faulty.must(order{Verb: doUnmap, End: faulty.id, Message: doomed.order.Message})

		require.Error(t, attempt(t, awaited, doomed))
		failWithin(t, promptly, nccl.InternalError, doomed)
		faulty.warnedOnce("panic")
		faulty.close() // a lock that the panic left held would hang here
		peer.takeWarnings()
	})
}
