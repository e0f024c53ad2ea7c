package nic

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestPairsTakeAsMuchInlineAsTheNICAllows(t *testing.T) {
	for _, profile := range []softnic.Profile{softnic.BnxtRE, softnic.IRDMA} {
		t.Run(profile.Name, func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(profile, 2), nil, func(h *softnic.Host) {
				p := load(t)
				p.Link().Carry(8, 60, 90, 120, 100_000)
				assert.Equal(t, 96, connections(h.NICs[0])[0].Inline)

				asked := h.NICs[0].Calls(softnic.MakePair)
				p.Link().Carry(90)
				assert.Equal(t, asked+1, h.NICs[0].Calls(softnic.MakePair), "the limit is remembered")
			})
		})
	}
}

func TestConnectionsOutnumberWhatOneCompletionQueueHolds(t *testing.T) {
	small := softnic.Ionic
	small.MaxCompletions = 1023
	onHost(t, softnic.Server(small, 2), []string{"NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p := load(t)
		var links []inprocess.Link
		var messages []*inprocess.Message
		for i := range 20 {
			links = append(links, p.Link())
			messages = append(messages, newGPUMessage(t, links[i], h, 10_000, byAddress))
		}
		// Now the receivers crowd a standby, where weft flushes unasked, through a loop on another queue.
		h.GPUs[1].HoldWrites(softnic.UntilFlushed)
		cut(p, h.NICs[1])
		for i, l := range links {
			l.Deliver(messages[i])
		}
		assert.Greater(t, h.NICs[0].Counters().QueuesMade, 2)
		assert.Empty(t, p.Warnings("flush"))
	})
}

func TestAnAllToAllFitsWithoutSharedReceiveQueues(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.Ionic, 2), []string{"NCCL_IB_QPS_PER_CONNECTION=63"}, func(h *softnic.Host) {
		const pairs = 1008 // of a rank among 64 hosts with 8 GPUs
		p := load(t)
		var links []inprocess.Link
		for range pairs / 63 {
			links = append(links, p.Link())
		}
		inprocess.Await(t, "all queue pairs", func() bool { return len(connections(h.NICs[0])) == pairs })
		for _, l := range links {
			l.Carry(8, 100_000)
		}
	})
}

func TestExtraPairsComeWithTheConnectionAndStay(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 2), []string{"NCCL_IB_QPS_PER_CONNECTION=4"}, func(h *softnic.Host) {
		l := load(t).Link()
		inprocess.Await(t, "four queue pairs, before any message", func() bool { return len(connections(h.NICs[0])) == 4 })
		l.Carry(100_000)
		before := h.Counters()
		time.Sleep(6 * time.Second) // idle sockets are closed after 5
		l.Carry(100_000)
		after := h.Counters().Since(before)
		assert.Zero(t, after.PairsMade+after.PairsDestroyed)
	})
}

func TestTheSendersClassesHoldAtBothEnds(t *testing.T) {
	classes := func(r softnic.Route) [2]int { return [2]int{r.ServiceLevel, r.TrafficClass} }
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 2), []string{"NCCL_IB_SL=3", "NCCL_IB_TC=106"}, func(h *softnic.Host) {
		sender, receiver := load(t), loadNode(t, "NCCL_IB_SL=1", "NCCL_IB_TC=32")
		sender.LinkDevices(0, receiver, 1).Carry(8)
		for _, n := range h.NICs {
			assert.Equal(t, [][2]int{{3, 106}}, distinct(routesOf(n), classes), n.Name)
		}
	})
}

func TestAStandbyRegistersADMABufOnlyWhenItServes(t *testing.T) {
	spec := softnic.Server(softnic.MLX5, 4)
	spec.NoPeerMemory, spec.DMABuf = true, true
	onHost(t, spec, []string{"NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p := load(t)
		l := p.Link()
		open := dmaBufsOpen(t)
		m := newGPUMessage(t, l, h, 50_000, byDescriptor)
		l.Deliver(m)
		assert.Equal(t, 2, h.Counters().GPURegistrations, "one at each end")

		cut(p, h.NICs[1])
		m.Reset()
		l.Deliver(m)
		assert.Greater(t, h.Counters().GPURegistrations, 2)
		require.NoError(t, l.Send.DeregMr(m.Source.Region))
		require.NoError(t, l.Recv.DeregMr(m.Destination.Region))
		assert.Equal(t, open, dmaBufsOpen(t))
	})
}

func TestAStandbyRegistersADMABufAheadWhenDescriptorsAreScarce(t *testing.T) {
	onHost(t, withOnlyDMABuf(), []string{"NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p := load(t)
		l := p.Link()
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 2 * uint64(len(descriptors(t))), Max: 1024}))
		m := newGPUMessage(t, l, h, 50_000, byDescriptor)
		assert.Zero(t, dmaBufsOpen(t))
		cut(p, h.NICs[1])
		l.Deliver(m)
	})
}

func descriptors(t *testing.T) []string {
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	return links
}

func dmaBufsOpen(t *testing.T) int {
	return len(where(descriptors(t), func(link string) bool {
		target, _ := os.Readlink(link) // it may have been closed since
		return strings.Contains(target, "dma-buf")
	}))
}

func TestADataDirectLinkIsWarnedOf(t *testing.T) {
	t.Parallel()
	host := softnic.New(t, softnic.Server(softnic.MLX5, 2)).Hosts[0]
	provider := filepath.Join(t.TempDir(), "libmlx5.so.1")
	harness.CompileC(t, "test/nic/testdata/mlx5.c", "-shared", "-fPIC", "-Wl,-soname,libmlx5.so.1", "-o", provider)
	preload := harness.Containing(host.Env(), "LD_PRELOAD=")[0] + " " + provider
	host.Rank(preload).Start(t).WarnedOnce("does not use the Data Direct link of mlx5_1.", "NCCL_NET=IB")
	assert.Empty(t, host.Rank(preload, "NCCL_IB_DATA_DIRECT=0").Start(t).TakeWarnings())
}
