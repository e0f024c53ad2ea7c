package snapshot

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"weft/internal/host/sysroot"
)

// Snapshot is a copy of some of a host's files, with the links that lead to them.
type Snapshot struct {
	root    sysroot.Root
	entries map[string]entry // by resolved path
}

type entry struct {
	kind    byte // as in a tar header
	link    string
	content []byte
}

// New returns an empty snapshot of root.
func New(root sysroot.Root) *Snapshot { return &Snapshot{root: root, entries: map[string]entry{}} }

// Copy adds what the patterns match. A folder comes without its content, and a
// device node or a file that cannot be read comes as an empty file.
func (s *Snapshot) Copy(patterns ...string) {
	for _, pattern := range patterns {
		s.copyMatches("/", strings.Split(strings.Trim(pattern, "/"), "/"))
	}
}

// Put adds a file with a content of the caller's.
func (s *Snapshot) Put(name string, content []byte) {
	if dir, found := s.follow("/", path.Dir(name), new(sysroot.MaxLinks)); found {
		name = path.Join(dir, path.Base(name))
	}
	s.entries[path.Join("/", name)] = entry{kind: tar.TypeReg, content: content}
}

func (s *Snapshot) copyMatches(dir string, pattern []string) {
	if len(pattern) == 0 {
		return
	}
	names := pattern[:1]
	if strings.ContainsAny(pattern[0], "*?[") {
		names = slices.DeleteFunc(s.root.List(dir), func(name string) bool {
			matched, _ := path.Match(pattern[0], name)
			return !matched
		})
	}
	for _, name := range names {
		if resolved, found := s.follow(dir, name, new(sysroot.MaxLinks)); found {
			s.copyMatches(resolved, pattern[1:])
		}
	}
}

// follow walks from a resolved folder along a path, and keeps all that it passes.
func (s *Snapshot) follow(dir, relative string, linksLeft *int) (resolved string, found bool) {
	if resolved = dir; path.IsAbs(relative) {
		resolved = "/"
	}
	for name := range strings.SplitSeq(relative, "/") {
		next := path.Join(resolved, name)
		e, found := s.keep(next)
		if found && e.kind == tar.TypeSymlink {
			if *linksLeft--; *linksLeft < 0 {
				return "", false
			}
			next, found = s.follow(resolved, e.link, linksLeft)
		}
		if !found {
			return "", false
		}
		resolved = next
	}
	return resolved, true
}

func (s *Snapshot) keep(name string) (e entry, found bool) {
	if e, found = s.entries[name]; found || name == "/" {
		return e, true
	}
	info, err := os.Lstat(string(s.root) + name)
	switch e.kind = tar.TypeReg; {
	case err != nil:
		return entry{}, false
	case info.IsDir():
		e.kind = tar.TypeDir
	case info.Mode()&fs.ModeSymlink != 0:
		e.kind = tar.TypeSymlink
		if e.link, err = os.Readlink(string(s.root) + name); err != nil {
			return entry{}, false
		}
	case info.Mode().IsRegular():
		e.content = s.read(name)
	}
	s.entries[name] = e
	return e, true
}

func (s *Snapshot) read(name string) []byte {
	file, err := s.root.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, int64(sysroot.LimitOf(name)))) // sysfs refuses attributes that do not apply
	return content
}

// Files counts the files, without folders and links.
func (s *Snapshot) Files() (count int) {
	for _, e := range s.entries {
		if e.kind == tar.TypeReg {
			count++
		}
	}
	return count
}

// Write writes the snapshot as a gzipped tar archive.
func (s *Snapshot) Write(out io.Writer) error {
	packer := gzip.NewWriter(out)
	archive := tar.NewWriter(packer)
	now := time.Now().Truncate(time.Second)
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		e := s.entries[name]
		header := tar.Header{Name: name[1:], Typeflag: e.kind, Linkname: e.link, Size: int64(len(e.content)), Mode: 0o644, ModTime: now}
		if e.kind == tar.TypeDir {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(e.content); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), packer.Close())
}

// Edit rewrites the content of every file so far.
func (s *Snapshot) Edit(edit func(content []byte) []byte) {
	for name, e := range s.entries {
		if e.kind == tar.TypeReg {
			e.content = edit(e.content)
			s.entries[name] = e
		}
	}
}
