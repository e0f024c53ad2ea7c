package gpu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/gdr"
	"weft/internal/sys"
)

// A library cannot be unloaded again, so each case runs in a child of its own.
func TestMain(m *testing.M) {
	if os.Getenv("FAKE_GPU") == "" {
		os.Exit(m.Run())
	}
	fmt.Print(allocateSample())
}

func allocateSample() string {
	loaded := Loaded()
	if loaded == nil {
		return "no runtime"
	}
	if strings.Contains(os.Getenv("FAKE_GPU"), "scratch") {
		return keepScratch(loaded.(gdr.ScratchSource))
	}
	var sample gdr.Sample
	isOpen := func() bool { return unix.Fstat(sample.FD, new(unix.Stat_t)) == nil }
	var wasOpen bool
	if err := loaded.WithSample(func(s gdr.Sample) {
		sample = s
		wasOpen = isOpen()
		for range 20 { // a goroutine that is not locked would move to another thread
			go runtime.GC()
			time.Sleep(time.Millisecond)
		}
	}); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s: %d bytes, offset %d, descriptor %t then %t", loaded.Vendor(), len(sample.Bytes), sample.Offset, wasOpen, isOpen())
}

func keepScratch(source gdr.ScratchSource) string {
	first, err := source.Scratch(make([]byte, 8))
	if err != nil {
		return err.Error()
	}
	second, err := source.Scratch(make([]byte, 8))
	return fmt.Sprintf("the same: %t, %v", sys.AddressOf(first.Bytes) == sys.AddressOf(second.Bytes), err)
}

func buildFake(t *testing.T, soname string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), soname)
	output, err := exec.Command("cc", "-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,"+soname, "-o", path, "testdata/runtime.c").CombinedOutput()
	require.NoError(t, err, string(output))
	return path
}

func run(t *testing.T, loading, state string) (outcome, calls string) {
	t.Helper()
	trace := filepath.Join(t.TempDir(), "trace")
	child := exec.Command(os.Args[0])
	child.Env = append(os.Environ(), loading, "FAKE_GPU="+state, "FAKE_GPU_TRACE="+trace, "GORACE=atexit_sleep_ms=0")
	output, err := child.Output()
	require.NoError(t, err)
	traced, _ := os.ReadFile(trace) // absent if there was no call
	return string(output), strings.TrimSpace(string(traced))
}

type expectation struct{ state, outcome, calls string }

func expect(t *testing.T, library string, cases []expectation) {
	t.Helper()
	for _, c := range cases {
		outcome, calls := run(t, "LD_PRELOAD="+library, c.state)
		assert.Equal(t, c.outcome, outcome, c.state)
		assert.Equal(t, c.calls, calls, c.state)
	}
	outcome, _ := run(t, "LD_LIBRARY_PATH="+filepath.Dir(library), "current")
	assert.Equal(t, "no runtime", outcome, "installed is not loaded")
}

func TestCUDA(t *testing.T) {
	const allocated = "NVIDIA: 2097152 bytes, offset 0, descriptor true then false"
	expect(t, buildFake(t, "libcuda.so.1"), []expectation{
		{"current", allocated, "relax alloc free restore"},
		{"elsewhere", allocated, "retain push relax alloc free restore pop release"},
		{"current unexportable", "NVIDIA: 2097152 bytes, offset 0, descriptor false then false", "relax alloc free restore"},
		{"elsewhere full", "cuMemAlloc_v2 returned 2", "retain push relax restore pop release"},
		{"idle", "the process has no CUDA context", ""},
		{"unstarted", "cuCtxGetCurrent returned 3", ""},
	})
}

func TestHIP(t *testing.T) {
	expect(t, buildFake(t, "libamdhip64.so.6"), []expectation{
		{"current", "AMD: 2097152 bytes, offset 4096, descriptor true then false", "relax alloc free restore"},
		{"full", "hipExtMallocWithFlags returned 2", "relax restore"},
		{"unstarted", "the process has not started HIP: hsa_system_get_info returned 1", ""},
		{"scratch", "the same: true, <nil>", "enter relax alloc restore leave"},
		{"scratch old", "the same: true, <nil>", "enter relax alloc restore leave"},
		{"scratch full", "hipExtMallocWithFlags returned 2", "enter relax restore leave"},
		{"scratch unstarted", "the process has not started HIP: hsa_system_get_info returned 1", ""},
	})
}
