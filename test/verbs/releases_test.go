package verbs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

func TestECE(t *testing.T) {
	for _, refuser := range []string{"rxe0a", "rxe0b"} {
		t.Run("refused by "+refuser[3:], func(t *testing.T) {
			process{double: "ece refuse-ece=" + refuser + " refuse-relaxed=" + refuser}.run(t, func() {
				p := load(t)
				p.connect().carry(64 << 10)
				p.connect().carry(64 << 10)
				calls := takeCalls(t)
				assert.Empty(t, calls.like(" ece "), "neither end uses it")
				p.loggedOnce(refuser, "without enhanced connection establishment", "not supported")

				// The same driver refuses relaxed ordering, and only its own rail goes without.
				p.loggedOnce("without relaxed ordering")
				assert.Empty(t, calls.like(refuser+" register .*relaxed=1"))
				assert.NotEmpty(t, calls.like("relaxed=1"))
			})
		})
	}
}

// usesTheNewCalls requires ECE, relaxed ordering and dma-buf of a library.
func usesTheNewCalls(t *testing.T, library string) {
	process{double: "ece dma-buf", env: []string{"NCCL_WEFT_GDR=on"}}.run(t, func() {
		l := loadFrom(t, product(library)).connect()
		l.deliver(l.newGPUMessage(64<<10, byDescriptor))
		calls := takeCalls(t)
		assert.Equal(t, []string{"rxe0b ece options=3", "rxe0a ece options=2"}, calls.like(".* ece .*"), "the sender adopts what both have")
		assert.Equal(t, []string{"by=address relaxed=1", "by=dma-buf relaxed=1"}, distinct(calls.like("by=.* relaxed=.")))
	})
}

func TestNewCallsAreUsed(t *testing.T) { usesTheNewCalls(t, "weft.so") }

func TestBuildWithOldRdmaCoreUsesNewCalls(t *testing.T) { usesTheNewCalls(t, "weft-old-headers.so") }

func TestOldRdmaCoreAtRunTime(t *testing.T) {
	old := "LD_LIBRARY_PATH=" + os.Getenv(oldVariable) + "/lib"
	t.Run("new build", func(t *testing.T) {
		process{env: []string{old, "NCCL_WEFT_GDR=on"}}.run(t, func() {
			p := load(t)
			assert.Equal(t, nccl.PointerHost|nccl.PointerCUDA, p.devices()[0].PtrSupport)
			l := p.connect()
			l.carry(8, 64<<10)
			l.deliver(l.newGPUMessage(64<<10, byEither))
			maps, err := os.ReadFile("/proc/self/maps")
			require.NoError(t, err)
			assert.Contains(t, string(maps), "libibverbs.so.1.8."+oldRelease)
		})
	})
	t.Run("old build", func(t *testing.T) { check(t, product("weft-old-headers.so"), "^(every-size|random-traffic)$", old) })
}
