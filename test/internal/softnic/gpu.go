package softnic

// #include "fabric.h"
import "C"

import (
	"encoding/binary"
	"os"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/sys"
)

// GPU is memory that NICs can reach and the CPU cannot.
type GPU struct {
	fabric *Fabric
	index  int
	shared *C.struct_gpu
}

func (h *Host) addGPU(pciSwitch int, amd bool) *GPU {
	f := h.fabric
	require.Less(f.t, f.gpus, C.MAX_GPUS)
	g := &GPU{f, f.gpus, &f.shared.gpus[f.gpus]}
	if f.gpus++; !f.joined {
		defer f.lock()()
		g.shared.host, g.shared.pci_switch, g.shared.relaxed_reads_pass = C.int(h.index), C.int(pciSwitch), C.bool(amd)
		f.shared.gpu_count++
	}
	return g
}

func (g *GPU) makeReal() {
	g.fabric.hasRealGPU.Store(true)
	defer g.fabric.lock()()
	g.shared.real, g.fabric.shared.real_gpu = true, g.shared
}

// UntilFlushed is longer than any test.
const UntilFlushed = 24 * time.Hour

// HoldWrites keeps each write invisible for so long, though its completion has come. It is flushed sooner by a read of this
// GPU's memory through the same NIC, and when that NIC destroys a pair, deregisters the GPU's memory or is reset.
func (g *GPU) HoldWrites(span time.Duration) {
	defer g.fabric.lock()()
	C.gpu_release(g.shared, nil, C.NEVER)
	g.shared.hold = C.int64_t(span)
}

// Buffer is some of a GPU's memory. It has the same addresses in every process of the fabric.
type Buffer struct {
	// Memory is what a plugin is given. Any touch of it faults.
	Memory []byte
	// Contents is what the GPU sees there.
	Contents []byte

	gpu *GPU
}

// Alloc returns zeroed memory at the start of a page. A GPU has 256 MiB, and none is ever freed.
func (g *GPU) Alloc(size int) Buffer {
	defer g.fabric.lock()()
	start := g.index*C.GPU_BYTES + int(g.shared.allocated)
	g.shared.allocated += C.int64_t(wholePages(size))
	require.LessOrEqual(g.fabric.t, int(g.shared.allocated), C.GPU_BYTES, "the GPU's memory is used up")
	in := func(area int) []byte {
		return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(g.fabric.shared), area+start)), size)
	}
	return Buffer{in(C.GPU_WINDOW), in(C.GPU_CONTENTS), g}
}

func wholePages(size int) int {
	return (size + os.Getpagesize() - 1) / os.Getpagesize() * os.Getpagesize()
}

// Slice returns the bytes from start to end.
func (b Buffer) Slice(start, end int) Buffer {
	return Buffer{b.Memory[start:end], b.Contents[start:end], b.gpu}
}

// Export returns a dma-buf of the buffer's pages, which the caller closes.
func (b Buffer) Export() (fd int) {
	t, address := b.gpu.fabric.t, uint64(sys.AddressOf(b.Memory))
	skew := address % uint64(os.Getpagesize())
	fd, err := unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	extent := binary.NativeEndian.AppendUint64(nil, address-skew)
	_, err = unix.Write(fd, binary.NativeEndian.AppendUint64(extent, uint64(wholePages(int(skew)+len(b.Memory)))))
	require.NoError(t, err)
	return fd
}

func (g *GPU) countPollers(change C.int) {
	defer g.fabric.lock()()
	g.shared.pollers += change
}

// LetRelaxedReadsPass makes it behave as AMD's do, whatever the host says: a read through a relaxed region flushes nothing.
func (g *GPU) LetRelaxedReadsPass() {
	defer g.fabric.lock()()
	g.shared.relaxed_reads_pass = true
}
