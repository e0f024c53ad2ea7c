// Package sysroot reads /sys, /proc, /dev and /boot, of this host or of a tree
// saved from another. Paths going in and coming out are those of the host itself.
package sysroot

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"weft/internal/bounded"

	"golang.org/x/sys/unix"
)

// Root is the directory that stands for /.
type Root string

// Live is the running host.
const Live Root = ""

const (
	// MaxLinks is the kernel's own limit on the symbolic links in a path.
	MaxLinks = 40
	// MaxFile bounds a file that is read whole, and maxAttribute one in /sys, which has at most a page.
	MaxFile      bounded.Limit = 8 << 20
	maxAttribute bounded.Limit = 64 << 10
	// MaxNames bounds the names in a folder.
	MaxNames = 1 << 16
)

// Resolve follows every symbolic link in path. No link leads out of a saved tree.
func (r Root) Resolve(path string) (string, error) {
	resolved, pending := "/", strings.Split(path, "/")
	for links := 0; len(pending) > 0; {
		next := filepath.Join(resolved, pending[0])
		pending = pending[1:]
		info, err := os.Lstat(string(r) + next)
		if err != nil {
			return "", err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		if links++; links > MaxLinks {
			return "", &fs.PathError{Op: "resolve", Path: path, Err: unix.ELOOP}
		}
		target, err := os.Readlink(string(r) + next)
		if err != nil {
			return "", err
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		pending = append(strings.Split(target, "/"), pending...)
	}
	return resolved, nil
}

// locate returns the name under which this process finds path.
func (r Root) locate(path string) (string, error) {
	if r == Live {
		return path, nil
	}
	resolved, err := r.Resolve(path)
	return string(r) + resolved, err
}

// Open opens a file for reading. In a saved tree, it refuses pipes and devices.
func (r Root) Open(path string) (*os.File, error) { return r.open(path, 0) }

func (r Root) open(path string, flags int) (*os.File, error) {
	name, err := r.locate(path)
	if err != nil {
		return nil, err
	}
	if r != Live && flags&unix.O_DIRECTORY == 0 {
		if err := bounded.CheckRegular(name); err != nil {
			return nil, &fs.PathError{Op: "open", Path: path, Err: errors.Unwrap(err)}
		}
	}
	// os.Open would enter each sysfs file in the poller.
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// ReadFile reads a regular file of up to limit bytes.
func (r Root) ReadFile(path string, limit bounded.Limit) ([]byte, error) {
	name, err := r.locate(path)
	if err == nil {
		var data []byte
		if data, err = limit.ReadFile(name); err == nil {
			return data, nil
		}
	}
	return nil, &fs.PathError{Op: "read", Path: path, Err: errors.Unwrap(err)}
}

// LimitOf returns the most that is read of a file.
func LimitOf(path string) bounded.Limit {
	if strings.HasPrefix(path, "/sys/") {
		return maxAttribute
	}
	return MaxFile
}

// Stat describes a file.
func (r Root) Stat(path string) (fs.FileInfo, error) {
	name, err := r.locate(path)
	if err != nil {
		return nil, err
	}
	return os.Stat(name)
}

// Exists reports whether path can be seen.
func (r Root) Exists(path string) bool {
	_, err := r.Stat(path)
	return err == nil
}

// Text returns a small file without surrounding white space, or nothing if it
// cannot be read: sysfs refuses many attributes that do not apply.
func (r Root) Text(path string) string {
	file, err := r.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, err := LimitOf(path).ReadAll(file)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(content))
}

// Texts yields each name in a directory, in order, with its Text. It takes far
// fewer system calls and path walks, which matters in a GID table of 1024 files.
func (r Root) Texts(dir string) iter.Seq2[string, string] {
	return func(yield func(name, text string) bool) {
		parent, err := r.open(dir, unix.O_DIRECTORY)
		if err != nil {
			return
		}
		defer parent.Close()
		buffer := make([]byte, 256)
		for _, name := range r.List(dir) {
			text, whole := "", false
			if r == Live { // a saved tree may hold anything
				text, whole = readShort(int(parent.Fd()), name, buffer)
			}
			if !whole {
				text = r.Text(dir + "/" + name)
			}
			if !yield(name, text) {
				return
			}
		}
	}
}

// readShort reads a file that fits the buffer.
func readShort(parent int, name string, buffer []byte) (text string, whole bool) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(fd)
	size, err := unix.Read(fd, buffer)
	if err != nil || size == len(buffer) {
		return "", false
	}
	return strings.TrimSpace(string(buffer[:size])), true
}

// List returns the sorted names in a directory, up to MaxNames, or none if it cannot be read.
func (r Root) List(dir string) []string {
	folder, err := r.open(dir, unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(MaxNames)
	slices.Sort(names)
	return names
}

var busID = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// IsBusID reports whether a directory's name is that of a PCI function.
func IsBusID(name string) bool { return busID.MatchString(name) }

// PCIPath resolves a device's directory and climbs to the nearest PCI function.
// It returns nothing if there is none.
func (r Root) PCIPath(device string) string {
	path, _ := r.Resolve(device)
	for ; len(path) > 1; path = filepath.Dir(path) {
		if IsBusID(filepath.Base(path)) {
			return path
		}
	}
	return ""
}
