package nic

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

// The write is on its way, and its sender is stopped, so only the receiver can keep it out.
func TestNothingLandsAfterDeregMrThoughWeftHasPanicked(t *testing.T) {
	const size = 50_000
	for _, deregisters := range []bool{true, false} {
		t.Run(fmt.Sprint("deregisters=", deregisters), func(t *testing.T) {
			t.Parallel()
			spec := softnic.WithoutGPUs(softnic.MLX5RoCE, 1)
			hosts := softnic.New(t, spec, spec).Hosts
			start := func(h *softnic.Host) *harness.Rank {
				rank := h.Rank(noFailover, "NCCL_IB_TIMEOUT=12", "NCCL_WEFT_STDERR=0")
				rank.MayWarn = true
				return rank.Start(t)
			}
			sender, receiver, nic := start(hosts[0]), start(hosts[1]), hosts[0].NICs[0]
			send, recv := harness.Connect(t, sender, receiver)
			nic.Set(func(k *softnic.Knobs) { k.Latency = time.Hour })
			before := nic.Counters()
			steps := []*harness.Step{recv.Message(size), send.Message(size)}
			require.True(t, harness.PollUntil(harness.Timeout, func() bool { return nic.Counters().WritesWithImmediate > before.WritesWithImmediate }, steps...))
			sender.Stop()
			if deregisters {
				require.ErrorIs(t, receiver.ListenIntoReadOnlyHandle(), nccl.InternalError)
				recv.Close()
			}

			nic.Hurry()
			harness.Await(t, harness.Timeout, "the write to end, one way or the other", func() bool {
				counted := nic.Counters().Since(before)
				return counted.Bytes >= size || counted.FailedCompletions > 0
			})
			assert.Equal(t, !deregisters, nic.Counters().Since(before).Bytes >= size, "whether the write landed")
			sender.Kill()
		})
	}
}

func TestAFlushOnAFailedNICWaitsForTheFence(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p, receiver := load(t), h.NICs[1]
		p.ExpectsWarnings = true
		l := p.Link()
		m := newGPUMessage(t, l, h, 4096, byAddress)
		receiveUnseen(t, l, h.GPUs[1], m)

		// The fence is slow, so that a flush which does not wait for it is done before it.
		receiver.Set(func(k *softnic.Knobs) { k.CommandTime = 100 * time.Millisecond })
		receiver.BreakQueues()
		require.True(t, l.Flush(m))
		assert.True(t, m.Intact(), "the flush was done with neither a read nor a fence")
		receiver.Set(func(k *softnic.Knobs) { k.CommandTime = 0 })
		l.Close()
	})
}
