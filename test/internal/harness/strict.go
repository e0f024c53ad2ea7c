package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Provider is one that the strict layer can pose as.
type Provider string

// The providers.
const (
	EFA Provider = "efa"
	CXI Provider = "cxi"
	OPX Provider = "opx"
)

// Settings that change the strict layer's behaviour, to add to a process's environment.
const (
	StrictNoService     = "STRICT_NO_SERVICE=1"     // fi_domain fails, as on cxi in a job with no network service
	StrictNoGDRCopy     = "STRICT_NO_GDRCOPY=1"     // the provider will not do without CUDA calls
	StrictNoContext     = "STRICT_NO_CONTEXT=1"     // other processes have all of an opx adapter's contexts
	StrictNoUserfaultfd = "STRICT_NO_USERFAULTFD=1" // the process is denied that system call
)

// StrictLayer is a libfabric.so.1 that poses as efa, cxi or opx, over the tcp provider of the library that the
// process would have loaded.
//
// It demands the provider's modes and limits, refuses posts now and then, hands out completions in any order, and on
// a breach prints it and exits with status 70. Through a StrictState, a test reads its counts and injects faults.
type StrictLayer struct{ directory string }

// BuildStrictLayer compiles the layer, and stand-ins for the GPU runtimes, into a directory.
func BuildStrictLayer(t testing.TB, directory string) StrictLayer {
	t.Helper()
	const sources = "test/internal/harness/testdata/"
	compile := func(library, pattern string, arguments ...string) {
		CompileC(t, sources+pattern, append(arguments, "-shared", "-fPIC", "-O1", "-g", "-Wno-missing-braces",
			"-Wl,-soname="+library, "-o", filepath.Join(directory, library),
			fmt.Sprintf("-DGPU_START=%#xUL", gpuStart), fmt.Sprintf("-DGPU_SIZE=%#xUL", gpuSize), "-DGPU_ORDINAL=3")...)
	}
	compile("libfabric.so.1", "strict/*.c", fmt.Sprintf("-DREAL_LIBRARY=%q", pathOf(t, realLibrary)),
		"-Wl,--version-script="+Path(t, sources+"strict/exports.map"), "-ldl")
	compile("libcuda.so.1", "gpu_runtime.c")
	compile("libamdhip64.so", "gpu_runtime.c")
	return StrictLayer{directory}
}

func realLibrary() (string, error) {
	const name = "libfabric.so.1"
	for _, directory := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		path := filepath.Join(directory, name)
		if _, err := os.Stat(path); err == nil {
			return filepath.Abs(path)
		}
	}
	output, err := exec.Command("cc", "-print-file-name="+name).Output()
	if path := strings.TrimSpace(string(output)); err != nil || filepath.IsAbs(path) {
		return path, err
	}
	return "", fmt.Errorf("there is no %s to lay the strict layer over", name)
}

// Env returns the settings that put the layer into a process. They name the provider, as no host shows
// its hardware. Each local IPv4 address becomes one NIC; with none, there is one on loopback.
func (l StrictLayer) Env(provider Provider, addresses ...string) []string {
	path := append([]string{l.directory}, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	env := []string{"LD_LIBRARY_PATH=" + strings.Join(path, ":"), "STRICT_PROVIDER=" + string(provider), "FI_PROVIDER=" + string(provider) + ",tcp"}
	if len(addresses) > 0 {
		env = append(env, "STRICT_ADDRESSES="+strings.Join(addresses, ","))
	}
	return env
}

// CUDA returns the settings that give a process a fake CUDA driver.
func (l StrictLayer) CUDA() []string {
	return []string{"LD_PRELOAD=" + filepath.Join(l.directory, "libcuda.so.1")}
}

// ROCm returns the settings that give a process a HIP runtime that lends nothing.
func (l StrictLayer) ROCm() []string {
	return []string{"LD_PRELOAD=" + filepath.Join(l.directory, "libamdhip64.so"), "STRICT_ROCM=1"}
}
