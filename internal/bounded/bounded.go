// Package bounded reads the files that a user names, which may be endless, huge or no files at all.
package bounded

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// PipeTimeout is how long a named pipe may stay silent.
const PipeTimeout = 2 * time.Second

// Limit is the most bytes that a file may have.
type Limit int64

func (l Limit) String() string {
	if l%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", l>>20)
	}
	return fmt.Sprintf("%d KiB", l>>10)
}

// Reader passes on r, and fails at the first byte past the limit.
func (l Limit) Reader(r io.Reader) io.Reader { return &reader{from: r, limit: l} }

type reader struct {
	from        io.Reader
	read, limit Limit
}

func (r *reader) Read(buffer []byte) (int, error) {
	if r.read > r.limit {
		return 0, r.limit.exceeded()
	}
	size, err := r.from.Read(buffer[:min(Limit(len(buffer)), r.limit-r.read+1)])
	if r.read += Limit(size); r.read > r.limit {
		return size - 1, r.limit.exceeded()
	}
	return size, err
}

// ErrTooLarge is in the error of a file past its limit.
var ErrTooLarge = errors.New("it is larger than the limit")

func (l Limit) exceeded() error { return fmt.Errorf("%w of %v", ErrTooLarge, l) }

// ReadAll reads to the end, or fails past the limit.
func (l Limit) ReadAll(r io.Reader) ([]byte, error) { return io.ReadAll(l.Reader(r)) }

// ReadFile reads a regular file, or /dev/null. It is for what NCCL reads too: to read a pipe would take its content away.
func (l Limit) ReadFile(name string) ([]byte, error) {
	if err := CheckRegular(name); err != nil {
		return nil, err
	}
	return l.read(name)
}

// ReadFileOrPipe is ReadFile for a command's argument, which may also be <(command).
func (l Limit) ReadFileOrPipe(name string) ([]byte, error) {
	if info, err := os.Stat(name); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return l.ReadFile(name)
	}
	return l.read(name)
}

func (l Limit) read(name string) ([]byte, error) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	data, err := l.ReadAll(descriptor(fd))
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return data, nil
}

// descriptor waits for a pipe's first writer too, which an os.File would take for the end. A regular file is always ready.
type descriptor int

func (d descriptor) Read(buffer []byte) (int, error) {
	for deadline := time.Now().Add(PipeTimeout); ; {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(d), Events: unix.POLLIN}}, max(int(time.Until(deadline).Milliseconds()), 0))
		if err == nil && ready == 0 {
			return 0, fmt.Errorf("it is a pipe, and nothing came through it for %v", PipeTimeout)
		}
		var size int
		if err == nil {
			size, err = unix.Read(int(d), buffer)
		}
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case size == 0:
			return 0, io.EOF
		default:
			return size, nil
		}
	}
}

// ErrNotRegular is in the error of a folder, a pipe, a socket or a device.
var ErrNotRegular = errors.New("not a regular file")

// CheckRegular refuses all but a regular file and /dev/null, without opening it.
func CheckRegular(name string) error {
	info, err := os.Stat(name)
	if err != nil {
		return &fs.PathError{Op: "open", Path: name, Err: errors.Unwrap(err)}
	}
	kind := "a device"
	switch null, _ := os.Stat(os.DevNull); {
	case info.Mode().IsRegular() || null != nil && os.SameFile(info, null):
		return nil
	case info.IsDir():
		kind = "a folder"
	case info.Mode().Type() == fs.ModeNamedPipe:
		kind = "a pipe"
	case info.Mode().Type() == fs.ModeSocket:
		kind = "a socket"
	}
	return &fs.PathError{Op: "open", Path: name, Err: fmt.Errorf("it is %s, %w", kind, ErrNotRegular)}
}
