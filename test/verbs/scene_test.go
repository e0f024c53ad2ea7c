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
)

const sceneVariable = "WEFT_TEST_SCENE"

// onRailZero makes device 0 and device 1 the two ends of one cable. With seven
// retries Soft-RoCE would try for ever.
var onRailZero = []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_IB_HCA=rxe0", "NCCL_IB_RETRY_CNT=6", "FI_PROVIDER=tcp"}

// scene is a process of its own for one test, as the plugin reads its settings
// only once. It has its own mounts too.
type scene struct {
	env     []string
	double  string // what testdata/double.c plays; "nothing" only records
	preload string // beside the double
	wrapper []string
}

// play runs the test again in a new process, and body there.
func (s scene) play(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(sceneVariable) != "" {
		body()
		return
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	arguments := append(slices.Clone(s.wrapper), product("tests"), "-test.v", "-test.timeout=90s", "-test.run="+pattern)
	command := exec.Command(arguments[0], arguments[1:]...)
	command.Env = slices.Concat(os.Environ(), onRailZero, s.env, []string{sceneVariable + "=1"})
	if s.double != "" {
		command.Env = append(command.Env, "LD_PRELOAD="+product("double.so")+" "+s.preload, "DOUBLE="+s.double, "DOUBLE_LOG="+filepath.Join(t.TempDir(), "calls"))
	}
	command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
	t.Logf("%s", output)
}

// recast changes what the double plays.
func recast(t *testing.T, words string) {
	t.Helper()
	require.NoError(t, nccl.Setenv("DOUBLE", words))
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

func shell(t *testing.T, script string) {
	t.Helper()
	output, err := exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// change alters the guest's network until the test ends.
func change(t *testing.T, script, undo string) {
	t.Helper()
	t.Cleanup(func() { shell(t, undo) })
	shell(t, script)
}

// overlay makes a file read as text, in this scene.
func overlay(t *testing.T, path, text string) {
	t.Helper()
	source := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(source, []byte(text+"\n"), 0o644))
	require.NoError(t, syscall.Mount(source, path, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(path, syscall.MNT_DETACH)) })
}

// captureStderr sends descriptor 2 to a file for the rest of the scene.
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

// hide makes a directory empty and writable, in this scene.
func hide(t *testing.T, directory string) {
	t.Helper()
	require.NoError(t, syscall.Mount("empty", directory, "tmpfs", 0, ""))
}
