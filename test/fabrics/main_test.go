package fabrics

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
	"weft/internal/tool/conformance"
	"weft/test/fabrics/strict"
)

// insideVariable marks a copy of the test binary that is to load libfabric.
const insideVariable = "WEFT_FABRICS_INSIDE"

var scratch string

func TestMain(m *testing.M) {
	child.Main(conformance.RankRole)
	if isInside() {
		os.Exit(m.Run())
	}
	// These tests mostly wait. The command line is read later, and overrules this.
	err := flag.Set("test.parallel", "4")
	if err == nil {
		scratch, err = os.MkdirTemp("", "strict")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(scratch)
	os.Exit(status)
}

var buildLayer = sync.OnceValues(func() (strict.Layer, error) { return strict.Build(scratch) })

// layer returns the strict layer. Inside, where its settings are in force already, it builds nothing.
func layer(t *testing.T) strict.Layer {
	if isInside() {
		return strict.Layer{}
	}
	built, err := buildLayer()
	require.NoError(t, err)
	return built
}

func isInside() bool { return os.Getenv(insideVariable) != "" }

// ownCommand returns the arguments that run only this test again.
func ownCommand(t *testing.T) []string {
	executable, err := os.Executable()
	require.NoError(t, err)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	return []string{executable, "-test.run=" + pattern, "-test.v", "-test.timeout=0"}
}

// prepare gives a copy of the test binary its settings, and a board.
func prepare(t *testing.T, command *exec.Cmd, env []string) strict.Board {
	board, err := strict.NewBoard(t.TempDir())
	require.NoError(t, err)
	command.Env = slices.Concat(os.Environ(),
		[]string{insideVariable + "=1", board.Env(), "NCCL_SOCKET_IFNAME=lo", "NCCL_WEFT_BACKEND=ofi", "GORACE=atexit_sleep_ms=0"}, env)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return board
}

// inside plays the test's body in a process of its own, as libfabric starts once in each.
func inside(t *testing.T, env []string, body func()) {
	if isInside() {
		body()
		return
	}
	t.Parallel()
	arguments := append(ownCommand(t), "-test.timeout=2m")
	command := exec.CommandContext(t.Context(), arguments[0], arguments[1:]...)
	prepare(t, command, env)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	t.Logf("%s", output)
}

func counts(t *testing.T) strict.Counts {
	seen, err := strict.OwnBoard().Counts()
	require.NoError(t, err)
	return seen
}
