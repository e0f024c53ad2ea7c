package fabrics

import (
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// layerDirectory lasts for all tests.
var layerDirectory string

func TestMain(m *testing.M) {
	harness.RunChild(m)
	harness.RunFourAtOnce()
	var err error
	if layerDirectory, err = os.MkdirTemp("", "strict"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(layerDirectory)
	m.Run()
}

var strictLayer struct {
	sync.Once
	harness.StrictLayer
}

// layer returns the strict layer. In an isolated test, where its settings are in force already, it builds nothing.
func layer(t *testing.T) harness.StrictLayer {
	if !harness.IsIsolated() {
		strictLayer.Do(func() { strictLayer.StrictLayer = harness.BuildStrictLayer(t, layerDirectory) })
		require.NotZero(t, strictLayer.StrictLayer, "the strict layer failed to build in another test")
	}
	return strictLayer.StrictLayer
}

// withState describes an isolated test on libfabric, with a state file for the strict layer.
func withState(t *testing.T, env []string) (harness.Isolated, harness.StrictState) {
	state, err := harness.NewStrictState(t.TempDir())
	require.NoError(t, err)
	own := []string{state.Env(), "NCCL_SOCKET_IFNAME=lo", "NCCL_WEFT_BACKEND=ofi", "GORACE=atexit_sleep_ms=0"}
	return harness.Isolated{Env: slices.Concat(own, env)}, state
}

// isolate marks the test as parallel, and runs its body in a process of its own.
func isolate(t *testing.T, env []string, body func()) {
	var process harness.Isolated
	if !harness.IsIsolated() {
		t.Parallel()
		process, _ = withState(t, env)
	}
	process.Run(t, body)
}

func counts(t *testing.T) harness.StrictCounts {
	seen, err := harness.OwnStrictState().Counts()
	require.NoError(t, err)
	return seen
}
