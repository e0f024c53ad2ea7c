package verbs

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// onRailZero makes device 0 and device 1 the two ends of one cable. With seven
// retries Soft-RoCE would try for ever.
var onRailZero = []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_IB_HCA=rxe0", "NCCL_IB_RETRY_CNT=6"}

// process describes a process of its own for one test, which has its own mounts too.
type process struct {
	env     []string
	double  string // the modes of testdata/double.c; "nothing" only records
	preload string // beside the double
	wrapper []string
}

func (p process) run(t *testing.T, body func()) {
	t.Helper()
	env := slices.Concat(onRailZero, p.env)
	if p.double != "" && !harness.IsIsolated() {
		env = append(env, "LD_PRELOAD="+product("double.so")+" "+p.preload, "DOUBLE="+p.double, "DOUBLE_LOG="+filepath.Join(t.TempDir(), "calls"))
	}
	harness.Isolated{Env: env, Wrapper: append([]string{"unshare", "--mount"}, p.wrapper...)}.Run(t, body)
}

// setDouble changes the modes of the double.
func setDouble(t *testing.T, modes string) {
	t.Helper()
	require.NoError(t, nccl.Setenv("DOUBLE", modes))
}

// calls is what the double has recorded, one "DEVICE CALL DETAILS" a line.
type calls []string

// takeCalls returns the calls since it was last called.
func takeCalls(t *testing.T) calls {
	t.Helper()
	path := os.Getenv("DOUBLE_LOG")
	require.NoError(t, os.Rename(path, path+".taken"))
	return callsIn(path + ".taken")
}

// peekCalls is takeCalls, and leaves them.
func peekCalls() calls { return callsIn(os.Getenv("DOUBLE_LOG")) }

func callsIn(path string) calls {
	text, _ := os.ReadFile(path) // the first call makes the file
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

// whole returns the calls that match.
func (c calls) whole(pattern string) calls { return c.like(".*" + pattern + ".*") }

// like returns the part of each call that matches.
func (c calls) like(pattern string) (matches []string) {
	expression := regexp.MustCompile(pattern)
	for _, call := range c {
		if match := expression.FindString(call); match != "" {
			matches = append(matches, match)
		}
	}
	return matches
}

func distinct(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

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

// overlay makes a file read as text, in this process.
func overlay(t *testing.T, path, text string) {
	t.Helper()
	source := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(source, []byte(text+"\n"), 0o644))
	require.NoError(t, syscall.Mount(source, path, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(path, syscall.MNT_DETACH)) })
}

// captureStderr sends descriptor 2 to a file for the rest of the process.
func captureStderr(t *testing.T) (printed func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	require.NoError(t, syscall.Dup3(int(file.Fd()), syscall.Stderr, 0))
	return func() string {
		text, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return string(text)
	}
}

// hide makes a directory empty and writable, in this process.
func hide(t *testing.T, directory string) {
	t.Helper()
	require.NoError(t, syscall.Mount("empty", directory, "tmpfs", 0, ""))
}
