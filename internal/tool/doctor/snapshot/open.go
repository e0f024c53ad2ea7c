// Package snapshot packs the files that describe a host into one archive, and
// opens such an archive as a sysroot.Root.
package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"weft/internal/bounded"
	"weft/internal/host/sysroot"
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
	if err := checkTree(root); err != nil {
		release()
		return "", nil, fmt.Errorf("%s is too large for a host: %w", name, err)
	}
	return root, release, nil
}

func unpack(name, dir string) error {
	packed, err := maxPacked.ReadFileOrPipe(name)
	if err != nil {
		return errors.Unwrap(err) // the caller names it
	}
	if err := checkArchive(packed); err != nil {
		return err
	}
	// Nothing can be written outside an os.Root, not even through a link.
	target, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer target.Close()
	return eachEntry(packed, func(header *tar.Header, content io.Reader) error { return extract(target, header, content) })
}

func eachEntry(packed []byte, visit func(*tar.Header, io.Reader) error) error {
	plain, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	for archive := tar.NewReader(maxUnpacked.Reader(plain)); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == nil {
			err = visit(header, archive)
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, bounded.ErrTooLarge):
		return fmt.Errorf("it unpacks to more than %v", maxUnpacked)
	}
	return err
}

func extract(target *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if header.Typeflag == tar.TypeDir {
		return target.MkdirAll(name, 0o700)
	}
	if err := target.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeSymlink {
		return target.Symlink(header.Linkname, name)
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return target.WriteFile(name, data, 0o600)
}
