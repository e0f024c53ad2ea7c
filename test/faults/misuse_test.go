package faults

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/tool/nccl"
	"weft/internal/wire"
	"weft/test/internal/harness"
)

func TestForeignHandle(t *testing.T) {
	t.Parallel()
	sender := start(t)
	for _, handle := range []nccl.Handle{
		{},
		{2, 0, 0xc3, 0x50, 127, 0, 0, 1}, // a socket address, as NCCL's own transports write
	} {
		harness.FailWithin(t, promptly, nccl.InvalidUsage, sender.Dial(0, handle).Setup)
		sender.WarnedOnce("handle", "NCCL_NET")
	}
	exchange(t, sender, start(t))
}

func TestEveryCorruptByteOfAHandle(t *testing.T) {
	t.Parallel()
	sender, receiver := start(t), start(t)
	for offset := range nccl.HandleSize {
		for _, flipped := range []byte{0x01, 0xff} {
			recv := receiver.Listen(0)
			corrupt := recv.Handle
			corrupt[offset] ^= flipped
			send := sender.Dial(0, corrupt)
			if tryExchange(t, send, recv) != nil {
				require.Error(t, send.Setup.Err, "byte %d: only connect may fail", offset)
				sender.WarnedOnce("handle")
			}
			send.Close()
			recv.Close()
		}
	}
	exchange(t, sender, receiver)
}

func TestHandleWithAnotherSecret(t *testing.T) {
	t.Parallel()
	sender, recv := start(t), start(t).Listen(0)
	stale := decodeHandle(t, recv)
	stale.Secret[0]++
	harness.FailWithin(t, promptly, nccl.RemoteError, sender.Dial(0, stale.Encode()).Setup)
	sender.WarnedOnce("handle")
	require.NoError(t, tryExchange(t, sender.Dial(0, recv.Handle), recv))
}

func TestReleasesThatCannotTalkAreBothNamed(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	sender, recv := startOn(t, alpha), startOn(t, beta).Listen(0)
	first := decodeHandle(t, recv)
	first.Release, first.Versions = "0.1.0", wire.Versions{Oldest: 1, Newest: 1}

	harness.FailWithin(t, promptly, nccl.InvalidUsage, sender.Dial(0, first.Encode()).Setup)
	sender.WarnedOnce(fmt.Sprintf("alpha runs weft %s with wire version %d", config.Release, wire.Spoken().Newest),
		"beta runs weft 0.1.0 with wire version 1")
}

// The receive buffer ends at an inaccessible page, so an overrun would not pass.
func TestSendLargerThanItsReceive(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ sent, room int }{{1001, 1000}, {large, 1000}, {large + 1, large}} {
		t.Run(fmt.Sprintf("%d into %d", c.sent, c.room), func(t *testing.T) {
			send, recv := harness.Connect(t, start(t), start(t))
			sending := send.Message(c.sent)
			receiving := recv.Message(c.room)
			require.True(t, harness.Poll(harness.Timeout, sending, receiving), "one end hangs")
			require.ErrorIs(t, receiving.Err, nccl.InvalidUsage)
			recv.WarnedOnce(fmt.Sprint(c.sent), fmt.Sprint(c.room))

			// A small send is done once it is copied, so the error may come with a later one.
			if sending.Done && c.sent < large {
				sending = send.Message(large)
			}
			harness.FailWithin(t, promptly, nccl.InvalidUsage, sending)
			send.WarnedOnce(fmt.Sprint(c.sent), fmt.Sprint(c.room))
			send.Close()
			recv.Close()
		})
	}
}

// The race detector dies of a wild access before Go can turn it into a panic.
func startPlain(t *testing.T) *harness.Rank {
	t.Helper()
	return harness.RankSpec{Library: harness.PlainLibrary(t)}.Start(t)
}

func TestPanicOnAnUnwritableHandle(t *testing.T) {
	t.Parallel()
	r := startPlain(t)
	require.ErrorIs(t, r.ListenIntoReadOnlyHandle(), nccl.InternalError)
	r.WarnedOnce("panic")
}

func TestPanicOnAnUnmappedBuffer(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		send, recv := harness.Connect(t, startPlain(t), startPlain(t))
		faulty, peer := role.pick(send, recv)
		unmapped, awaited := faulty.Message(small), peer.Message(small)
		faulty.Unmap(unmapped)

		require.Error(t, harness.Attempt(t, awaited, unmapped))
		harness.FailWithin(t, promptly, nccl.InternalError, unmapped)
		faulty.WarnedOnce("panic")
		faulty.Close() // a lock that the panic left held would hang here
		peer.TakeWarnings()
	})
}
