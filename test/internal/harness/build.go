package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// What is built lands in build/test, and is built again only when a source has changed.
const libraryName = "libnccl-net-weft.so"

// The race detector has shadow memory for low addresses only, far below where the loader puts libraries.
// This asks for a free spot between a Go executable and its heap.
const loadLow = "-Wl,-Ttext-segment=0x4000000000"

var (
	// BuildPlainLibrary is PlainLibrary, for use outside a test.
	BuildPlainLibrary = sync.OnceValues(func() (string, error) {
		return buildLibrary(libraryName, "")
	})
	raceLibrary = sync.OnceValues(func() (string, error) {
		// A library cannot set its host's exit status, so a race has to end the process to be noticed.
		if err := os.Setenv("GORACE", "halt_on_error=1 "+os.Getenv("GORACE")); err != nil {
			return "", err
		}
		return buildLibrary(filepath.Join("race", libraryName), loadLow, "-race")
	})
	sharedTCPLibrary = sync.OnceValues(func() (string, error) {
		return buildLibrary(filepath.Join("shared", libraryName), "", "-tags=weftshared")
	})
	weftCommand = sync.OnceValues(func() (string, error) { return build("weft", "./cmd/weft") })
)

// Library is the path of the plugin. Under go test -race it is a race build, which any host can load; a data race
// then ends that host, this process or a child of it, with status 66.
func Library(t testing.TB) string {
	t.Helper()
	if raceEnabled {
		return pathOf(t, raceLibrary)
	}
	return PlainLibrary(t)
}

// PlainLibrary is the path of the plugin as it ships, even under go test -race.
func PlainLibrary(t testing.TB) string {
	t.Helper()
	return pathOf(t, BuildPlainLibrary)
}

// MemoryLibrary is the path of a plugin on the in-memory back end, which copies no payload.
func MemoryLibrary(t testing.TB) string {
	t.Helper()
	return pathOf(t, func() (string, error) {
		return buildLibrary(filepath.Join("memory", libraryName), "", "-tags=weftmemory")
	})
}

// SharedTCPLibrary is PlainLibrary, except that it allows shared endpoints over tcp.
func SharedTCPLibrary(t testing.TB) string {
	t.Helper()
	return pathOf(t, sharedTCPLibrary)
}

// Command is the path of the weft command as it ships.
func Command(t testing.TB) string {
	t.Helper()
	return pathOf(t, weftCommand)
}

// CopyLibrary is the path of a new copy of a library. Loaded beside the first, it shares no state with it.
func CopyLibrary(t testing.TB, library string) string {
	t.Helper()
	image, err := os.ReadFile(library)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), filepath.Base(library))
	require.NoError(t, os.WriteFile(path, image, 0o755))
	return path
}

// BreakLibraries returns a setting under which libraries, such as libfabric, cannot be loaded.
func BreakLibraries(t testing.TB, names ...string) string {
	t.Helper()
	// The loader stops at the first file of that name, even one that it cannot use.
	folder := t.TempDir()
	for _, name := range names {
		for _, suffix := range []string{".so.1", ".so"} {
			require.NoError(t, os.WriteFile(filepath.Join(folder, name+suffix), nil, 0o600))
		}
	}
	return "LD_LIBRARY_PATH=" + folder
}

func pathOf(t testing.TB, product func() (string, error)) string {
	t.Helper()
	path, err := product()
	require.NoError(t, err)
	return path
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
})

// Path is the absolute path of a file of the repository.
func Path(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(pathOf(t, moduleRoot), name)
}

// CompileC runs the C compiler on the arguments and on the files of the repository that match a pattern.
func CompileC(t testing.TB, pattern string, arguments ...string) {
	t.Helper()
	sources, err := filepath.Glob(Path(t, pattern))
	require.NoError(t, err)
	output, err := exec.CommandContext(t.Context(), "cc", slices.Concat([]string{"-Wall", "-pthread"}, sources, arguments)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// buildLibrary hides every symbol but the tables, as scripts/build does.
func buildLibrary(name, linkerFlag string, arguments ...string) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	link := fmt.Sprintf(`-ldflags=-extldflags "-Xlinker '--version-script=%s/exports/exports.map' %s"`, root, linkerFlag)
	return build(name, append(arguments, link, "-buildmode=c-shared", "./exports")...)
}

func build(name string, arguments ...string) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	inputs, err := goInputs()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "build", "test", name)
	return path, keepFresh(path, fmt.Appendf(nil, "%q %q", inputs, arguments), func() error {
		compiler := exec.Command("go", append([]string{"build", "-o", path}, arguments...)...)
		compiler.Dir = root
		if output, err := compiler.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", name, err, output)
		}
		return nil
	})
}
