// Package systree builds small saved trees for tests.
package systree

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot"
)

// Files maps paths to contents. A content from Link makes a symbolic link.
type Files map[string]string

const linkMark = "\x00link:"

// Link is the content of a symbolic link to target.
func Link(target string) string { return linkMark + target }

// Build writes the files into a new directory. Later ones replace earlier ones.
func Build(t testing.TB, layers ...Files) sysroot.Root {
	t.Helper()
	dir := t.TempDir()
	for _, files := range layers {
		for path, content := range files {
			name := filepath.Join(dir, path)
			require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
			require.NoError(t, os.RemoveAll(name))
			if target, isLink := strings.CutPrefix(content, linkMark); isLink {
				require.NoError(t, os.Symlink(target, name))
			} else {
				require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
			}
		}
	}
	return sysroot.Root(dir)
}
