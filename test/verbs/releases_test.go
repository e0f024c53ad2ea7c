package verbs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestOldRdmaCoreAtRunTime(t *testing.T) {
	process{env: []string{"LD_LIBRARY_PATH=" + os.Getenv(oldVariable) + "/lib", "NCCL_WEFT_GDR=on"}}.run(t, func() {
		p := load(t)
		assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA, p.AllProperties()[0].PtrSupport)
		l := p.Link()
		l.Carry(8, 64<<10)

		// RCCL passes a dma-buf unasked, and this library has no call for it.
		m := l.NewMessage(64 << 10)
		memory, err := nccl.Alloc(64 << 10)
		require.NoError(t, err)
		fd, err := unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
		require.NoError(t, err)
		m.Destination.Data, m.DestinationView = memory.Bytes(), memory.Bytes()
		m.Destination.Region, err = l.Recv.RegMrDmaBuf(memory.Bytes(), nccl.PointerCUDA, 0, fd)
		require.NoError(t, err)
		l.Deliver(m)
		assert.True(t, l.Flush(m))

		maps, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		assert.Contains(t, string(maps), "libibverbs.so.1.8."+harness.OldRdmaCoreRelease)
	})
}
