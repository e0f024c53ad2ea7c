package harness

// What tests need that is not Go: packages of conda-forge, and libraries in C.

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// CondaPackage is the folder that holds a package of conda-forge, which it installs on first use.
func CondaPackage(t testing.TB, name, version string) string {
	t.Helper()
	var stderr bytes.Buffer
	install := exec.CommandContext(t.Context(), Path(t, "scripts/conda-package"), name, version)
	install.Stderr = &stderr
	prefix, err := install.Output()
	require.NoError(t, err, "%s", &stderr)
	return strings.TrimSpace(string(prefix))
}

// CLibrary is the path of a shared library, built from the C files in a directory of the repository.
// It is built again only when a file there or an argument has changed.
func CLibrary(t testing.TB, name, directory string, arguments ...string) string {
	t.Helper()
	files, err := filepath.Glob(Path(t, directory+"/*"))
	require.NoError(t, err)
	inputs := fmt.Append(nil, arguments)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		inputs = append(inputs, content...)
	}
	path := Path(t, fmt.Sprintf("build/test/c/%.8x/%s", sha256.Sum256(inputs), name))
	require.NoError(t, keepFresh(path, inputs, func() error {
		CompileC(t, directory+"/*.c", slices.Concat([]string{"-shared", "-fPIC", "-O1", "-g", "-o", path}, arguments)...)
		return nil
	}))
	return path
}
