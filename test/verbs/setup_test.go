package verbs

import (
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
)

// onRailZero makes device 0 and device 1 the two ends of one cable. With seven
// retries Soft-RoCE would try for ever.
var onRailZero = []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_IB_HCA=rxe0", "NCCL_IB_RETRY_CNT=6"}

// process describes a process of its own for one test, which has its own mounts too.
type process struct {
	env     []string
	wrapper []string
}

func (p process) run(t *testing.T, body func()) {
	t.Helper()
	harness.Isolated{Env: slices.Concat(onRailZero, p.env), Wrapper: append([]string{"unshare", "--mount"}, p.wrapper...)}.Run(t, body)
}

func load(t *testing.T) *inprocess.Plugin {
	t.Helper()
	return inprocess.Load(t, product("weft.so"))
}

func loadNode(t *testing.T, settings ...string) *inprocess.Plugin {
	t.Helper()
	return inprocess.LoadCopy(t, product("weft.so"), settings...)
}

func shell(t testing.TB, script string) {
	t.Helper()
	output, err := exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// change alters the guest's network until the test ends.
func change(t testing.TB, script, undo string) {
	t.Helper()
	t.Cleanup(func() { shell(t, undo) })
	shell(t, script)
}

// hide makes a directory empty and writable, in this process.
func hide(t *testing.T, directory string) {
	t.Helper()
	require.NoError(t, syscall.Mount("empty", directory, "tmpfs", 0, ""))
}
