package verbs

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/host/topo/topotest"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// holdControl keeps the two ends from reaching each other, except by RDMA.
func holdControl(t *testing.T) (release func()) {
	change(t, `nft 'add table inet control; add chain inet control in { type filter hook input priority 0; }; add rule inet control in meta l4proto tcp drop'`, clearRules)
	return func() { shell(t, clearRules) }
}

func TestNothingLandsAfterDeregMrThoughWeftHasPanicked(t *testing.T) {
	process{double: "completions", env: []string{noFailover, "NCCL_IB_TIMEOUT=12"}}.run(t, func() {
		sender, receiver := load(t), loadFrom(t, harness.CopyLibrary(t, product("weft.so")))
		l, sendErr, recvErr := dial(t, sender.Net, 0, receiver.Net, 1)
		require.NoError(t, sendErr)
		require.NoError(t, recvErr)
		m := l.newMessage(50_000)
		takeCalls(t)
		request, err := l.recv.Irecv(m.destination)
		require.NoError(t, err)
		_, err = request.Test(nil) // which grants the buffer
		require.NoError(t, err)
		await(t, "the grant", func() bool { return len(peekCalls().like("rxe0b send")) > 0 })
		holdControl(t)
		sender.expectsWarnings, receiver.expectsWarnings = true, true

		unwritable, err := unix.Mmap(-1, 0, nccl.HandleSize, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		require.NoError(t, err)
		_, err = receiver.Listen(1, (*nccl.Handle)(unwritable))
		require.ErrorIs(t, err, nccl.InternalError)
		require.NoError(t, l.recv.DeregMr(m.destination.Region))

		recvErr = err
		await(t, "the NIC to finish with the write, one way or the other", func() bool {
			l.advance(m, &sendErr, &recvErr)
			return len(peekCalls().like("rxe0a completion")) > 0
		})
		assert.Equal(t, len(m.destinationView), bytes.Count(m.destinationView, []byte{0}), "the NIC wrote after deregMr")
		assert.NotEmpty(t, takeCalls(t).like("rxe0a write-imm"), "the sender had no grant, so this proves nothing")
	})
}

func TestAFlushOnAFailedNICWaitsForTheFence(t *testing.T) {
	process{double: "device-fatal=rxe0b", env: []string{"NCCL_WEFT_GDR=on"}}.run(t, func() {
		p := load(t)
		l := p.connect()
		m := l.newGPUMessage(4096, byAddress)
		l.deliver(m)
		p.expectsWarnings = true
		release := holdControl(t) // recovery, and so the fence, needs the sender
		change(t, "ip address add 10.99.0.1/32 dev rail0b", "ip address del 10.99.0.1/32 dev rail0b")
		await(t, "the fatal event", func() bool { return len(peekCalls().like("rxe0b fatal")) > 0 })
		time.Sleep(200 * time.Millisecond)

		takeCalls(t)
		flush, err := l.recv.Iflush(m.destination)
		require.NoError(t, err)
		require.True(t, flush.Posted())
		isDone := func() bool {
			done, err := flush.Test(nil)
			require.NoError(t, err)
			return done
		}
		if !isDone() {
			release()
			await(t, "the flush", isDone)
		}
		assert.NotEmpty(t, peekCalls().like("rxe0b (read|destroy)"), "the flush was done with neither a read nor a fence")
		l.close()
	})
}

func TestAFlushOnAnAMDGPUWritesThenReadsAStrictScratchBuffer(t *testing.T) {
	env := []string{"NCCL_WEFT_GDR=on", noFailover, "FAKE_GPU=backed full", "FAKE_GPU_TRACE=/dev/null"}
	process{double: "nothing", preload: product("libamdhip64.so"), env: env}.run(t, func() {
		placeOnPCI(t, topotest.AMDGPU)
		p := load(t)
		l := p.connect()
		flushCalls := func() (registered, posted []string) {
			m := l.newGPUMessage(50_000, byAddress)
			l.deliver(m)
			registered = takeCalls(t).whole("rxe0b register .* writable=1").like(`relaxed=\d bytes=\d+`)
			require.True(t, l.flush(m))
			return registered, takeCalls(t).like(`rxe0b (read|write) bytes=1 `)
		}
		// With no scratch buffer to be had, the writes themselves keep their order.
		registered, posted := flushCalls()
		assert.Equal(t, []string{"relaxed=0 bytes=50000"}, registered)
		assert.Equal(t, []string{"rxe0b read bytes=1 "}, posted)

		require.NoError(t, nccl.Setenv("FAKE_GPU", "backed"))
		for _, want := range [][]string{{"relaxed=0 bytes=2097152", "relaxed=1 bytes=50000"}, {"relaxed=1 bytes=50000"}} {
			registered, posted = flushCalls()
			assert.Equal(t, want, registered)
			assert.Equal(t, []string{"rxe0b write bytes=1 ", "rxe0b read bytes=1 "}, posted)
		}
	})
}
