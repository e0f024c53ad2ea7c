package harness

import (
	"fmt"
	"path/filepath"
	"testing"

	"weft/internal/tool/nccl"
)

// PluginFault names a member of enum fault in testdata/testplugin/plugin.h.
type PluginFault string

// NoFault is the build that breaks no rule.
const NoFault PluginFault = "NONE"

// BuildTestPlugin compiles a small C network plugin with the table of one ABI version, and returns its path.
// A fault shows that a check can fail.
func BuildTestPlugin(t testing.TB, abi nccl.ABI, fault PluginFault) string {
	t.Helper()
	library := filepath.Join(t.TempDir(), "libnccl-net-test.so")
	arguments := []string{"-shared", "-fPIC", "-fvisibility=hidden", "-O1", "-o", library, fmt.Sprintf("-DABI=%d", abi), "-DFAULT=" + string(fault)}
	if fault != "UNLOADS" {
		arguments = append(arguments, "-Wl,-z,nodelete")
	}
	CompileC(t, "test/internal/harness/testdata/testplugin/*.c", arguments...)
	return library
}
