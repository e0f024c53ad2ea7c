package verbs

// "GPU memory" here is a file mapped twice. weft is given one mapping, and that
// is made inaccessible, so any load or store by weft's own code is a fault.

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// method says how GPU memory is offered.
type method int

const (
	byAddress           method = iota // regMr
	byDescriptor                      // regMrDmaBuf, and the address cannot be pinned
	byEither                          // regMrDmaBuf, and it can
	byAccessibleAddress               // regMr, and the mapping stays accessible, so that a standby can pin it later
)

// gpuMemory starts within a page, and a page into its file.
type gpuMemory struct {
	fd                  int
	mapping, data, view []byte
}

func newGPUMemory(t *testing.T, size int) gpuMemory {
	t.Helper()
	start := os.Getpagesize() + 256
	fd, err := unix.MemfdCreate("gpu", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	require.NoError(t, unix.Ftruncate(fd, int64(start+size)))
	var mappings [2][]byte
	for i := range mappings {
		mappings[i], err = unix.Mmap(fd, 0, start+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		require.NoError(t, err)
	}
	return gpuMemory{fd, mappings[0], mappings[0][start:], mappings[1][start:]}
}

func (g gpuMemory) forbid(t *testing.T) { require.NoError(t, unix.Mprotect(g.mapping, unix.PROT_NONE)) }

func (g gpuMemory) register(t *testing.T, comm *nccl.Comm, how method) (region nccl.Region, err error) {
	defer unix.Close(g.fd)
	if how != byAccessibleAddress {
		defer g.forbid(t)
	}
	if how == byAddress || how == byAccessibleAddress {
		return comm.RegMr(g.data, nccl.PointerCUDA)
	}
	if how == byDescriptor {
		g.forbid(t)
	}
	return comm.RegMrDmaBuf(g.data, nccl.PointerCUDA, uint64(os.Getpagesize()), g.fd)
}

func (l link) newGPUBuffer(comm *nccl.Comm, size int, how method) (buffer nccl.Buffer, view []byte) {
	l.t.Helper()
	memory := newGPUMemory(l.t, size)
	region, err := memory.register(l.t, comm, how)
	require.NoError(l.t, err)
	return nccl.Buffer{Data: memory.data, Region: region}, memory.view
}

func (l link) newGPUMessage(size int, how method) *message {
	l.t.Helper()
	m := &message{}
	m.source, m.sourceView = l.newGPUBuffer(&l.send.Comm, size, how)
	m.destination, m.destinationView = l.newGPUBuffer(&l.recv.Comm, size, how)
	return m
}

func (l link) flush(m *message) (posted bool) {
	l.t.Helper()
	request, err := l.recv.Iflush(m.destination)
	require.NoError(l.t, err)
	if request.Posted() {
		await(l.t, "a flush", func() bool {
			done, err := request.Test(nil)
			require.NoError(l.t, err)
			return done
		})
	}
	return request.Posted()
}

// installNVIDIA makes the process's files show a GPU driver.
func installNVIDIA(t *testing.T, module string) {
	hide(t, "/sys/module")
	for _, name := range []string{"nvidia", module} {
		require.NoError(t, os.MkdirAll(filepath.Join("/sys/module", name), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join("/sys/module", name, "version"), []byte("550.54\n"), 0o644))
	}
}

func TestGPUMemoryIsNeverTouched(t *testing.T) {
	process{double: "nothing"}.run(t, func() {
		installNVIDIA(t, "nvidia_peermem")
		p := load(t)
		p.loggedOnce("GPUDirect on rxe0a: yes", "/sys/module/nvidia_peermem/version exists")
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA, p.devices()[0].PtrSupport)
		l := p.connect()
		for _, size := range []int{1, 8, 64, 128, 1000, 4096, 300_000} {
			m := l.newGPUMessage(size, byAddress)
			l.deliver(m)
			assert.True(t, l.flush(m))

			fromHost := l.newMessage(size)
			fromHost.destination, fromHost.destinationView = m.destination, m.destinationView
			toHost := l.newMessage(size)
			toHost.source, toHost.sourceView = m.source, m.sourceView
			l.deliver(fromHost, toHost)
			assert.False(t, l.flush(toHost), "host memory needs no flush")
		}
		calls := takeCalls(t)
		assert.Len(t, calls.like("rxe0b read bytes=1 "), 7)
		assert.Empty(t, calls.like("write.*inline=1"))
		l.close()
	})
}

func TestGPUOutOfReachIsWarnedOfOnce(t *testing.T) {
	process{}.run(t, func() {
		installNVIDIA(t, "nvidia")
		p := load(t)
		p.warnedOnce("GPUDirect on rxe0a: no", "nvidia_peermem", "To get it")
		assert.Equal(t, nccl.PointerHost, p.devices()[0].PtrSupport)
	})
}

func TestGPURegistrationFallsBackBothWays(t *testing.T) {
	// Only rxe0a shows dma-buf at start-up, so the ends prefer different methods. Standbys would register too.
	process{double: "dma-buf=rxe0a", env: []string{"NCCL_WEFT_GDR=on", "NCCL_GDR_FLUSH_DISABLE=1", noFailover}}.run(t, func() {
		p := load(t)
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA|nccl.PointerDmaBuf, p.devices()[0].PtrSupport)
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA, p.devices()[1].PtrSupport)
		l := p.connect()
		for _, c := range []struct {
			modes string
			how   method
			want  []string
		}{
			{"dma-buf", byEither, []string{"by=dma-buf", "by=address"}},
			{"dma-buf refuse-dma-buf", byEither, []string{"by=address", "by=address"}},
			{"dma-buf", byDescriptor, []string{"by=dma-buf", "by=dma-buf"}},
		} {
			setDouble(t, c.modes)
			m := l.newGPUMessage(50_000, c.how)
			l.deliver(m)
			assert.False(t, l.flush(m), "flushing is turned off")
			assert.Equal(t, c.want, calls(takeCalls(t).like("by=.*bytes=50000")).like(`by=\S+`))
		}
		p.loggedOnce("rxe0a:1 registered GPU memory by its second method", "ibv_reg_dmabuf_mr")
		p.loggedOnce("rxe0b:1 registered GPU memory by its second method", "ibv_reg_mr")

		setDouble(t, "dma-buf refuse-dma-buf")
		_, err := newGPUMemory(t, 4096).register(t, &l.send.Comm, byDescriptor)
		require.Error(t, err)
		p.warnedOnce("ibv_reg_dmabuf_mr: invalid argument", "ibv_reg_mr: bad address", "NCCL_WEFT_GDR=off")
	})
}

func TestProtectionErrorOnTheFirstGPUTransfer(t *testing.T) {
	process{double: "protection-error", env: []string{"NCCL_WEFT_GDR=on"}}.run(t, func() {
		p := load(t)
		for cpu, advice := range map[string]string{"flags : fpu hypervisor": "ATS", "flags : fpu": "turn ACS off"} {
			overlay(t, "/proc/cpuinfo", cpu)
			l := p.connect()
			sendErr, _ := l.try(l.newGPUMessage(4096, byAddress))
			require.Error(t, sendErr)
			warnings := harness.Containing(p.takeWarnings(), "GPU memory, at its first try (status 4", "NCCL_NET_GDR_LEVEL=0", advice)
			assert.NotEmpty(t, warnings)
		}
	})
}
