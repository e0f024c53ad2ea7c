package harness

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// keepFresh calls produce, unless the file was last produced from the same inputs.
func keepFresh(path string, inputs []byte, produce func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Test packages run in parallel: one builds, the others wait and find the file up to date.
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}

	stamp, digest := path+".inputs", sha256.Sum256(inputs)
	last, missingStamp := os.ReadFile(stamp)
	_, missingFile := os.Stat(path)
	if errors.Join(missingStamp, missingFile) == nil && bytes.Equal(last, digest[:]) {
		return nil
	}
	if err := os.RemoveAll(stamp); err != nil {
		return err
	}
	if err := produce(); err != nil {
		return err
	}
	return os.WriteFile(stamp, digest[:], 0o644)
}

// goInputs stands for all that a Go build here depends on. The Go tool cannot be asked whether a shared library
// is up to date: it compiles the C of every package again, which takes seconds.
var goInputs = sync.OnceValues(func() ([]byte, error) {
	root, err := moduleRoot()
	if err != nil {
		return nil, err
	}
	tools, err := exec.Command("go", "env", "GOVERSION", "GOFLAGS", "GOEXPERIMENT", "CC", "CGO_CFLAGS", "CGO_LDFLAGS").Output()
	if err != nil {
		return nil, fmt.Errorf("read Go's settings: %w", err)
	}
	sources, err := digestOfSources(os.DirFS(root))
	return append(tools, sources...), err
})

// digestOfSources covers every file that can get into the library or the command.
func digestOfSources(module fs.FS) ([]byte, error) {
	digest := sha256.New()
	err := fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains([]string{".git", "build", "dist", "docs", "test"}, name) || entry.Name() == "testdata"):
			return fs.SkipDir
		case !entry.Type().IsRegular() || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		content, err := fs.ReadFile(module, name)
		digest.Write(fmt.Appendf(nil, "%s %x\n", name, sha256.Sum256(content)))
		return err
	})
	return digest.Sum(nil), err
}
