// Package snapshot packs the files that describe a host into one archive, and
// opens such an archive as a sysroot.Root.
package snapshot

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"weft/internal/host/sysroot"
)

// An archive comes from a stranger's bug report. A host with 256 RDMA functions stays well within these.
const (
	maxEntries = 400_000
	maxDepth   = 40
	maxFile    = 8 << 20
	maxTotal   = 256 << 20
)

// Open returns the tree that name holds: a folder, or an archive, which is
// unpacked until release is called. An empty name is the running host.
func Open(name string) (root sysroot.Root, release func(), err error) {
	if name == "" {
		return sysroot.Live, func() {}, nil
	}
	info, err := os.Stat(name)
	if err != nil {
		return "", nil, err
	}
	dir, release := name, func() {}
	if !info.IsDir() {
		if dir, err = os.MkdirTemp("", "weft-snapshot-"); err != nil {
			return "", nil, err
		}
		release = func() { _ = os.RemoveAll(dir) }
		if err := unpack(name, dir); err != nil {
			release()
			return "", nil, fmt.Errorf("%s is not a usable snapshot from 'weft doctor --save': %w", name, err)
		}
	}
	if root = sysroot.Root(filepath.Clean(dir)); !root.Exists("/sys") && !root.Exists("/proc") {
		release()
		return "", nil, fmt.Errorf("%s holds neither sys nor proc; name a file from 'weft doctor --save', or the folder it was unpacked in", name)
	}
	return root, release, nil
}

func unpack(name, dir string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	// Nothing can be written outside an os.Root, not even through a link.
	target, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer target.Close()

	bounded := &io.LimitedReader{R: plain, N: maxTotal}
	archive := tar.NewReader(bounded)
	var written int64 // apart from what is read: a sparse entry grows
	for range maxEntries {
		header, err := archive.Next()
		if err == nil {
			written += header.Size
			err = extract(target, header, archive)
		}
		switch {
		case bounded.N == 0 || written > maxTotal:
			return fmt.Errorf("it unpacks to more than %d MiB", maxTotal>>20)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
	return fmt.Errorf("it has more than %d entries", maxEntries)
}

func extract(target *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	switch {
	case !filepath.IsLocal(name):
		return fmt.Errorf("the entry %.80q lies outside it", header.Name)
	case strings.Count(name, "/") > maxDepth:
		return fmt.Errorf("the entry %.80q lies too deep", header.Name)
	case header.Size > maxFile:
		return fmt.Errorf("the entry %.80q is larger than %d MiB", header.Name, maxFile>>20)
	case header.Typeflag == tar.TypeDir:
		return target.MkdirAll(name, 0o700)
	}
	if err := target.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		return target.Symlink(header.Linkname, name)
	case tar.TypeReg:
		data, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		return target.WriteFile(name, data, 0o600)
	}
	return fmt.Errorf("the entry %.80q is not a file, a folder or a symbolic link", header.Name)
}
