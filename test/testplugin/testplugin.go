// Package testplugin builds a small C network plugin, sound or broken on purpose, to show that checks can fail.
package testplugin

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

//go:embed src
var sources embed.FS

// Fault names a member of enum fault in src/plugin.h.
type Fault string

// Sound is the build that breaks no rule.
const Sound Fault = "NONE"

// Build compiles the plugin with the table of one ABI version, and returns its path.
func Build(t testing.TB, abi nccl.ABI, fault Fault) string {
	t.Helper()
	directory := t.TempDir()
	require.NoError(t, os.CopyFS(directory, sources))
	files, err := filepath.Glob(filepath.Join(directory, "src", "*.c"))
	require.NoError(t, err)

	library := filepath.Join(directory, "libnccl-net-test.so")
	arguments := []string{
		"-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-O1", "-Wall", "-o", library,
		fmt.Sprintf("-DABI=%d", abi), "-DFAULT=" + string(fault),
	}
	if fault != "UNLOADS" {
		arguments = append(arguments, "-Wl,-z,nodelete")
	}
	output, err := exec.CommandContext(t.Context(), "cc", append(arguments, files...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return library
}
