package fabrics

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/log"
	"weft/plugin"
	"weft/test/internal/harness"
)

const gpuBuffer = 9 * mib

// gpuPair sends from the first buffer of the fake GPU to the second.
type gpuPair struct {
	sender, receiver *end
	gpu              harness.FakeGPU
}

func (r *rank) newGPUPair(gpu harness.FakeGPU, byDMABuf bool) gpuPair {
	p := gpuPair{gpu: gpu}
	p.sender, p.receiver = r.loopBack()
	for i, e := range []*end{p.sender, p.receiver} {
		var dmaBuf *transport.DMABuf
		if byDMABuf {
			fd, err := unix.MemfdCreate("dma-buf", 0)
			require.NoError(r.t, err)
			defer unix.Close(fd) // as NCCL does
			dmaBuf = &transport.DMABuf{FD: fd, Offset: uint64(i * gpuBuffer)}
		}
		e.registerAs(gpu.Memory[i*gpuBuffer:][:gpuBuffer], plugin.GPUMemory, dmaBuf)
	}
	return p
}

func (p gpuPair) transferAndFlush(size int) {
	const skew = 384
	r := p.sender.rank
	source, sink := skew, gpuBuffer+2*skew
	clear(p.gpu.Contents[sink:][:size])
	into := p.gpu.Memory[sink:][:size]
	require.NoError(r.t, r.await(p.receiver.receive(into), p.sender.send(p.gpu.Memory[source:][:size])))
	require.True(r.t, bytes.Equal(p.gpu.Contents[source:][:size], p.gpu.Contents[sink:][:size]), "%d bytes are wrong", size)

	before := counts(r.t).Flushes
	flush, err := r.Flush(p.receiver.comm, []endpoint.Posting{r.Posting(into, 0, p.receiver.buffer)})
	require.NoError(r.t, err)
	require.NoError(r.t, r.await(flush))
	require.Equal(r.t, before+1, counts(r.t).Flushes)
}

func carryGPUMemory(t *testing.T) {
	gpu, err := harness.MapFakeGPU()
	require.NoError(t, err)
	fillNoise(gpu.Contents[:gpuBuffer])
	r := startRank(t)
	properties, err := r.Properties(0)
	require.NoError(t, err)
	require.NotZero(t, properties.Pointers&plugin.GPUMemory)
	byDMABuf := properties.Pointers&plugin.DMABufMemory != 0
	require.True(t, !byDMABuf || isRecent(t), "dma-buf needs libfabric 1.20")

	p := r.newGPUPair(gpu, byDMABuf)
	for _, size := range []int{1, 8, 1000, 64 * kib, 8*mib + 129} {
		p.transferAndFlush(size)
	}
	assert.Equal(t, byDMABuf, counts(t).DMABufRegions > 0)

	// Registrations and flushes outlive the endpoint.
	stuck := r.newPair(mib)
	stuck.getStuck()
	stuck.receiver.close()
	require.EqualValues(t, 2, counts(t).EndpointsOpened)
	p.transferAndFlush(mib)
}

// flushUnderFault has the provider fail the read of one flush.
func (p gpuPair) flushUnderFault() error {
	r, into := p.sender.rank, p.gpu.Memory[gpuBuffer:][:mib]
	require.NoError(r.t, r.await(p.receiver.receive(into), p.sender.send(p.gpu.Memory[:mib])))
	require.NoError(r.t, harness.OwnStrictState().Inject(harness.CompletionFault{Kind: harness.FailCompletion, OnRead: true}))
	flush, err := r.Flush(p.receiver.comm, []endpoint.Posting{r.Posting(into, 0, p.receiver.buffer)})
	require.NoError(r.t, err)
	return r.await(flush)
}

func TestAFlushWhoseReadFails(t *testing.T) {
	for name, body := range map[string]func(*testing.T, gpuPair){
		"is an error if no read has worked": func(t *testing.T, p gpuPair) {
			require.ErrorContains(t, p.flushUnderFault(), "flush GPU memory")
		},
		"else waits for the end of the endpoint": func(t *testing.T, p gpuPair) {
			p.transferAndFlush(mib)
			require.NoError(t, p.flushUnderFault())
			require.EqualValues(t, 2, counts(t).EndpointsOpened)
			p.transferAndFlush(mib)
		},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t, slices.Concat(layer(t).Env(harness.CXI), layer(t).CUDA(), []string{"NCCL_WEFT_GDR=on"}), func() {
				gpu, err := harness.MapFakeGPU()
				require.NoError(t, err)
				body(t, startRank(t).newGPUPair(gpu, false))
			})
		})
	}
}

func TestCUDAMemory(t *testing.T) {
	onEachProvider(t, append(layer(t).CUDA(), "NCCL_WEFT_GDR=on"), func(t *testing.T) {
		carryGPUMemory(t)
		provider := harness.Provider(os.Getenv("STRICT_PROVIDER"))
		assert.Equal(t, isRecent(t) && provider != harness.OPX, counts(t).DMABufRegions > 0)
		assert.Equal(t, provider == harness.OPX || provider == harness.CXI && !isRecent(t), counts(t).CUDACalls > 0)
	})
}

// These NICs need no peer memory module, so only a trial can tell.
func TestCUDAMemoryIsFoundByTrial(t *testing.T) {
	isolate(t, append(layer(t).Env(harness.EFA), layer(t).CUDA()...), func() { carryGPUMemory(t) })
}

func TestROCmMemory(t *testing.T) {
	isolate(t, slices.Concat(layer(t).Env(harness.CXI), layer(t).ROCm(), []string{"NCCL_WEFT_GDR=on"}), func() { carryGPUMemory(t) })
}

func TestProviderThatCallsCUDAGetsNoGPUMemory(t *testing.T) {
	t.Parallel()
	for cure, env := range map[string][]string{
		"libfabric 2.0 or later, built with gdrcopy": append(layer(t).Env(harness.CXI), harness.StrictNoGDRCopy),
		"NCCL_WEFT_GDR=on":                           layer(t).Env(harness.OPX), // which agrees to make no calls
	} {
		t.Run(cure, func(t *testing.T) {
			r := startOnLayer(t, slices.Concat(env, layer(t).CUDA())...)
			r.WarnedOnce(": no. Peer memory: no", "will not do without CUDA calls", cure)
			loopBack(t, r.Rank, mib)
		})
	}
}

// libfabric has no way to ask for strict PCI ordering, and these NICs have no place near a GPU.
func TestFarNICsDoNotStandByForGPUMemory(t *testing.T) {
	isolate(t, slices.Concat(layer(t).Env(harness.CXI, "127.0.0.1", "127.0.0.2"), layer(t).CUDA(), []string{"NCCL_WEFT_GDR=on"}), func() {
		assert.Contains(t, startRank(t).logged(log.Info), "failover on (no standby) for receiving GPU memory, as farther NICs need you to set NCCL_WEFT_GDR=off")
	})
}
