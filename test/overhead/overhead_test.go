package overhead

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func load(turns int) Load {
	return Load{Turns: turns, Size: 128 << 10, InFlight: 8, Env: []string{"NCCL_SOCKET_IFNAME=lo"}}
}

func BenchmarkMessage(b *testing.B) { load(200_000).Report(b, harness.MemoryLibrary(b)) }

func TestTwoLibrariesAreMeasuredInOneRun(t *testing.T) {
	library := harness.MemoryLibrary(t)
	for _, c := range load(100).Measure(t, library, harness.CopyLibrary(t, library)) {
		assert.Positive(t, min(c.Sender, c.Receiver, c.CPU, c.EmptyTest))
	}
}
