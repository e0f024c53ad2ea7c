// Package strict builds a libfabric.so.1 that poses as efa, cxi or opx, over the
// tcp provider of the library that the process would have loaded.
//
// It demands the provider's modes and limits, refuses posts now and then, hands
// out completions in any order, and on a breach prints it and exits with status
// 70. Through a Board, a test reads its counts and orders faults.
package strict

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed src
var sources embed.FS

// Provider is one that the layer can pose as.
type Provider string

// The providers.
const (
	EFA Provider = "efa"
	CXI Provider = "cxi"
	OPX Provider = "opx"
)

// Settings that change the layer's behaviour, to add to a process's environment.
const (
	NoService  = "STRICT_NO_SERVICE=1"  // fi_domain fails, as on cxi in a job with no network service
	NeedsCUDA  = "STRICT_NEEDS_CUDA=1"  // the provider will not do without CUDA calls
	WholeLines = "STRICT_WHOLE_LINES=1" // efa keeps the 128-byte lines of a write in order
)

// Layer is the built library.
type Layer struct{ directory string }

// Build compiles the layer into a directory.
func Build(directory string) (Layer, error) {
	beneath, err := realLibrary()
	if err != nil {
		return Layer{}, err
	}
	if err := os.CopyFS(directory, sources); err != nil {
		return Layer{}, err
	}
	source := func(name string) string { return filepath.Join(directory, "src", name) }
	files, err := filepath.Glob(source("*.c"))
	if err != nil {
		return Layer{}, err
	}
	runtime := source("gpu_runtime.c")
	files = slices.DeleteFunc(files, func(file string) bool { return file == runtime })
	for library, arguments := range map[string][]string{
		"libfabric.so.1": append(files, fmt.Sprintf("-DREAL_LIBRARY=%q", beneath), "-Wl,--version-script="+source("exports.map"), "-ldl"),
		"libcuda.so.1":   {runtime},
		"libamdhip64.so": {runtime},
	} {
		arguments = append(arguments, "-shared", "-fPIC", "-pthread", "-O1", "-g", "-Wall", "-Wno-missing-braces",
			"-Wl,-soname="+library, "-o", filepath.Join(directory, library),
			fmt.Sprintf("-DGPU_START=%#xUL", gpuStart), fmt.Sprintf("-DGPU_SIZE=%#xUL", gpuSize), "-DGPU_ORDINAL=3")
		if output, err := exec.Command("cc", arguments...).CombinedOutput(); err != nil {
			return Layer{}, fmt.Errorf("build %s: %w\n%s", library, err, output)
		}
	}
	return Layer{directory}, nil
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

// Env returns the settings that put the layer into a process. Each local IPv4
// address becomes one NIC; with none, there is one on loopback.
func (l Layer) Env(provider Provider, addresses ...string) []string {
	path := append([]string{l.directory}, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	env := []string{"LD_LIBRARY_PATH=" + strings.Join(path, ":"), "STRICT_PROVIDER=" + string(provider)}
	if len(addresses) > 0 {
		env = append(env, "STRICT_ADDRESSES="+strings.Join(addresses, ","))
	}
	return env
}

// CUDA returns the settings that give a process a fake CUDA driver.
func (l Layer) CUDA() []string {
	return []string{"LD_PRELOAD=" + filepath.Join(l.directory, "libcuda.so.1")}
}

// ROCm returns the settings that give a process a HIP runtime that lends nothing.
func (l Layer) ROCm() []string {
	return []string{"LD_PRELOAD=" + filepath.Join(l.directory, "libamdhip64.so"), "STRICT_ROCM=1"}
}
