package nic

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// offer says how GPU memory is given to the plugin.
type offer int

const (
	byAddress    offer = iota // regMr
	byDescriptor              // regMrDmaBuf
)

func registerGPU(comm *nccl.Comm, buffer softnic.Buffer, how offer) (nccl.Region, error) {
	if how == byAddress {
		return comm.RegMr(buffer.Memory, nccl.PointerCUDA)
	}
	fd := buffer.Export()
	defer unix.Close(fd)
	return comm.RegMrDmaBuf(buffer.Memory, nccl.PointerCUDA, 0, fd)
}

// gpuMessage registers two buffers.
func gpuMessage(t *testing.T, l inprocess.Link, source, destination softnic.Buffer, how offer) *inprocess.Message {
	t.Helper()
	from, err := registerGPU(&l.Send.Comm, source, how)
	require.NoError(t, err)
	to, err := registerGPU(&l.Recv.Comm, destination, how)
	require.NoError(t, err)
	return &inprocess.Message{
		Source: nccl.Buffer{Data: source.Memory, Region: from}, SourceView: source.Contents,
		Destination: nccl.Buffer{Data: destination.Memory, Region: to}, DestinationView: destination.Contents,
	}
}

// withinAPage returns memory that does not start a page.
func withinAPage(gpu *softnic.GPU, size int) softnic.Buffer {
	return gpu.Alloc(256+size).Slice(256, 256+size)
}

// newGPUMessage goes from the host's first GPU to its second.
func newGPUMessage(t *testing.T, l inprocess.Link, h *softnic.Host, size int, how offer) *inprocess.Message {
	t.Helper()
	return gpuMessage(t, l, withinAPage(h.GPUs[0], size), withinAPage(h.GPUs[1], size), how)
}

func TestGPUMemoryIsNeverTouched(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p := load(t)
		p.LoggedOnce("GPUDirect on mlx5_0: yes", "/sys/module/nvidia_peermem/version exists")
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA, p.AllProperties()[0].PtrSupport)
		l := p.Link()
		for _, size := range []int{1, 8, 64, 128, 1000, 4096, 300_000} {
			m := newGPUMessage(t, l, h, size, byAddress)
			l.Deliver(m)
			assert.True(t, l.Flush(m))

			fromHost := l.NewMessage(size)
			fromHost.Destination, fromHost.DestinationView = m.Destination, m.DestinationView
			toHost := l.NewMessage(size)
			toHost.Source, toHost.SourceView = m.Source, m.SourceView
			l.Deliver(fromHost, toHost)
			assert.False(t, l.Flush(toHost), "host memory needs no flush")
		}
		assert.Equal(t, 7, h.NICs[1].Counters().GPUFlushes)
		l.Close()
	})
}

func TestGPUOutOfReachIsWarnedOfOnce(t *testing.T) {
	spec := softnic.Server(softnic.MLX5, 2)
	spec.NoPeerMemory = true
	onHost(t, spec, nil, func(*softnic.Host) {
		p := load(t)
		p.WarnedOnce("GPUDirect on mlx5_0: no", "nvidia_peermem", "To get it")
		assert.Equal(t, nccl.PointerHost, p.AllProperties()[0].PtrSupport)
	})
}

func TestGPURegistrationFallsBackBothWays(t *testing.T) {
	spec := softnic.Server(softnic.MLX5, 2)
	spec.DMABuf = true
	// Standbys would register too.
	onHost(t, spec, []string{"NCCL_GDR_FLUSH_DISABLE=1", noFailover}, func(h *softnic.Host) {
		sender, receiver := h.NICs[0], h.NICs[1]
		// Only the sender shows dma-buf at start-up, so the ends prefer different methods.
		receiver.Refuse(softnic.RegisterDMABuf, unix.EOPNOTSUPP)
		p := load(t)
		receiver.Allow(softnic.RegisterDMABuf)
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA|nccl.PointerDmaBuf, p.AllProperties()[0].PtrSupport)
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA, p.AllProperties()[1].PtrSupport)
		l := p.Link()
		usesDMABuf := func(size int) [2]bool {
			m := newGPUMessage(t, l, h, size, byDescriptor)
			l.Deliver(m)
			assert.False(t, l.Flush(m), "flushing is turned off")
			return [2]bool{regionsOf(sender, size)[0].DMABuf, regionsOf(receiver, size)[0].DMABuf}
		}
		assert.Equal(t, [2]bool{true, false}, usesDMABuf(50_000))
		sender.Refuse(softnic.RegisterDMABuf, unix.EINVAL)
		receiver.Refuse(softnic.RegisterGPU, unix.EFAULT)
		assert.Equal(t, [2]bool{false, true}, usesDMABuf(50_001))
		p.LoggedOnce("mlx5_0:1 registered GPU memory by its second method", "ibv_reg_dmabuf_mr")
		p.LoggedOnce("mlx5_1:1 registered GPU memory by its second method", "ibv_reg_mr")

		sender.Refuse(softnic.RegisterGPU, unix.EFAULT)
		_, err := registerGPU(&l.Send.Comm, h.GPUs[0].Alloc(4096), byDescriptor)
		require.Error(t, err)
		p.WarnedOnce("ibv_reg_dmabuf_mr: invalid argument", "ibv_reg_mr: bad address", "NCCL_WEFT_GDR=off")
	})
}

func TestProtectionErrorOnTheFirstGPUTransfer(t *testing.T) {
	for advice, virtual := range map[string]bool{"ATS": true, "turn ACS off": false} {
		t.Run(fmt.Sprint("virtual=", virtual), func(t *testing.T) {
			spec := softnic.Server(softnic.MLX5, 2)
			spec.Virtual = virtual
			onHost(t, spec, nil, func(h *softnic.Host) {
				h.NICs[0].Set(func(k *softnic.Knobs) { k.BlocksGPU = true })
				p := load(t)
				p.ExpectsWarnings = true
				l := p.Link()
				sendErr, _ := l.Try(newGPUMessage(t, l, h, 4096, byAddress))
				require.Error(t, sendErr)
				assert.NotEmpty(t, p.Warnings("GPU memory, at its first try (status 4", "NCCL_NET_GDR_LEVEL=0", advice))
			})
		})
	}
}
