package nic

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// Each test also goes round weft's protection, to show that the fault is then seen.

// polled delivers a message into the second GPU while a kernel reads it.
func polled(t *testing.T, l inprocess.Link, h *softnic.Host, destination softnic.Buffer, protocol softnic.Protocol) softnic.Seen {
	t.Helper()
	size := len(destination.Memory)
	m := gpuMessage(t, l, h.GPUs[0].Alloc(size), destination, byAddress)
	stop := destination.Poll(protocol)
	l.Deliver(m)
	seen := stop()
	require.Equal(t, size/protocol.Unit, seen.Units)
	return seen
}

func TestNoFlagComesBeforeItsData(t *testing.T) {
	settings := []string{"NCCL_IB_QPS_PER_CONNECTION=3", "NCCL_IB_SPLIT_DATA_ON_QPS=1", "NCCL_IB_ADAPTIVE_ROUTING=1"}
	onHost(t, softnic.Server(softnic.MLX5, 2), settings, func(h *softnic.Host) {
		h.NICs[0].Set(func(k *softnic.Knobs) { k.Jitter = time.Millisecond })
		l, gpu := load(t).Link(), h.GPUs[1]
		for _, protocol := range []softnic.Protocol{softnic.LL, softnic.LL128} {
			// No size but the first is cut evenly.
			for _, units := range []int{1, 67, 1031, 10_007} {
				assert.Zero(t, polled(t, l, h, gpu.Alloc(units*protocol.Unit), protocol).Torn, "%d units of %d bytes", units, protocol.Unit)
			}
			assert.Positive(t, polled(t, l, h, gpu.Alloc(4096), protocol).Early, "relaxed ordering reorders")

			straddling := gpu.Alloc(8192).Slice(protocol.Unit/2, protocol.Unit/2+4096)
			assert.Positive(t, polled(t, l, h, straddling, protocol).Torn, "a unit that is cut is seen to tear")
		}
	})
}

func TestLinesThatCrossTheCPUTearUnlessOrderedStrictly(t *testing.T) {
	onHost(t, withFarStandbys(), []string{singleRails, "NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p := load(t)
		throughStandby := p.Link()
		cut(p, h.NICs[1])
		assert.Zero(t, polled(t, throughStandby, h, h.GPUs[1].Alloc(64<<10), softnic.LL128).Torn)

		// weft trusts NCCL to choose a device beside the GPU.
		throughFarDevice := p.LinkDevices(0, p, 2)
		assert.Positive(t, polled(t, throughFarDevice, h, h.GPUs[1].Alloc(64<<10), softnic.LL128).Torn)
		assert.Zero(t, polled(t, throughFarDevice, h, h.GPUs[1].Alloc(64<<10), softnic.LL).Torn, "half a line holds whole words")
	})
}

func TestAReceiveWaitsForWhatWasRoutedAdaptively(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), []string{"NCCL_IB_PCI_RELAXED_ORDERING=0"}, func(h *softnic.Host) {
		l := load(t).Link()
		// polled checks the bytes as soon as the receive is done. One who took a late byte for the end would be wrong.
		seen := polled(t, l, h, h.GPUs[1].Alloc(256<<10), softnic.LL128)
		assert.Positive(t, seen.Early)
		assert.Zero(t, seen.Torn)

		h.NICs[0].Set(func(k *softnic.Knobs) { k.AdaptiveRouting = false })
		assert.Zero(t, polled(t, l, h, h.GPUs[1].Alloc(256<<10), softnic.LL128).Early)
	})
}

// receiveUnseen completes a message whose bytes the GPU cannot see yet.
func receiveUnseen(t *testing.T, l inprocess.Link, gpu *softnic.GPU, m *inprocess.Message) {
	t.Helper()
	gpu.HoldWrites(softnic.UntilFlushed)
	m.Reset()
	require.NoError(t, errors.Join(l.Try(m)))
	require.False(t, m.Intact(), "the bytes are visible with no flush")
}

func TestAFlushMakesTheBytesVisible(t *testing.T) {
	for disabled, visible := range []bool{true, false} {
		t.Run(fmt.Sprint("disabled=", disabled), func(t *testing.T) {
			onHost(t, softnic.Server(softnic.MLX5, 2), []string{fmt.Sprint("NCCL_GDR_FLUSH_DISABLE=", disabled)}, func(h *softnic.Host) {
				l := load(t).Link()
				m := newGPUMessage(t, l, h, 300_000, byAddress)
				receiveUnseen(t, l, h.GPUs[1], m)
				l.Flush(m)
				assert.Equal(t, visible, m.Intact())
			})
		})
	}
}

func TestAFlushReadsOnEachRailThatWrote(t *testing.T) {
	spec := softnic.Server(softnic.MLX5, 2)
	for i := range spec.Switches {
		spec.Switches[i].NICs = slices.Repeat(spec.Switches[i].NICs, 2)
	}
	onHost(t, spec, []string{"NCCL_WEFT_RAILS=mlx5_0+mlx5_1,mlx5_2+mlx5_3", "NCCL_IB_SPLIT_DATA_ON_QPS=1"}, func(h *softnic.Host) {
		l := load(t).Link()
		m := newGPUMessage(t, l, h, 1<<20, byAddress)
		inprocess.Await(t, "a message on both rails", func() bool {
			before := []softnic.Counters{h.NICs[2].Counters(), h.NICs[3].Counters()}
			receiveUnseen(t, l, h.GPUs[1], m)
			l.Flush(m)
			require.True(t, m.Intact())
			return h.NICs[2].Counters().GPUWrites > before[0].GPUWrites && h.NICs[3].Counters().GPUWrites > before[1].GPUWrites
		})
	})
}

func TestAFlushHoldsOnAnAMDGPU(t *testing.T) {
	t.Parallel()
	spec := softnic.Server(softnic.Ionic, 2)
	spec.AMD = true
	h, runtime := softnic.New(t, spec).Hosts[0], filepath.Join(t.TempDir(), "libamdhip64.so")
	var settings []string
	if !harness.IsIsolated() {
		harness.CompileC(t, "internal/gdr/gpu/testdata/runtime.c", "-shared", "-fPIC", "-Wl,-soname,libamdhip64.so", "-o", runtime)
		settings = []string{h.Preload(runtime), libraryVariable + "=" + harness.Library(t), noFailover, "FAKE_GPU=full", "FAKE_GPU_TRACE=/dev/null"}
	}
	h.Run(t, settings, func() {
		l, receiver := load(t).Link(), h.NICs[1]
		flushes := func(size int) (relaxed bool) {
			m := newGPUMessage(t, l, h, size, byAddress)
			receiveUnseen(t, l, h.GPUs[1], m)
			takeWrites(receiver)
			l.Flush(m)
			assert.True(t, m.Intact())
			return regionsOf(receiver, size)[0].Relaxed
		}
		assert.False(t, flushes(50_000), "with no scratch buffer to be had, the writes themselves keep their order")

		const scratchSize = 2 << 20
		require.NoError(t, nccl.Setenv("FAKE_GPU", "roomy"))
		require.NoError(t, nccl.Setenv("FAKE_GPU_MEMORY", fmt.Sprintf("%p", h.GPUs[1].Alloc(scratchSize).Memory)))
		for _, size := range []int{50_001, 50_002} {
			assert.True(t, flushes(size))
			assert.Contains(t, takeWrites(receiver), write{bytes: 1}, "the scratch buffer is written before it is read")
		}
		assert.Equal(t, []softnic.Region{{Bytes: scratchSize, GPU: true, Writable: true}}, regionsOf(receiver, scratchSize))
	})
}

func TestAPlainFlushWouldNotHoldOnAnAMDGPU(t *testing.T) {
	onHost(t, softnic.Server(softnic.Ionic, 2), nil, func(h *softnic.Host) {
		h.GPUs[1].LetRelaxedReadsPass() // while weft takes it for NVIDIA's
		l := load(t).Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		receiveUnseen(t, l, h.GPUs[1], m)
		require.True(t, l.Flush(m))
		assert.False(t, m.Intact())
	})
}
