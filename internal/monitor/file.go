package monitor

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/wire"
)

// MaxFile bounds a file. A full one is renamed, in place of the one before it.
const MaxFile = 1 << 20

// file is made by the first event, so a healthy process leaves nothing behind.
type file struct {
	path string
	size int
	// held is the file, and before that a descriptor kept for it: the first event may be
	// that descriptors have run out.
	held   *os.File
	exists bool
}

func newFile(directory string, process wire.Process) *file {
	// The host may change its working directory later.
	if absolute, err := filepath.Abs(directory); err == nil {
		directory = absolute
	}
	host := url.PathEscape(process.Host)
	name := fmt.Sprintf("weft-%.64s-%d-%08x.jsonl", host, process.PID, rand.Uint32()) // crypto/rand would start the poller
	f := &file{path: filepath.Join(directory, name)}
	if spare, err := unix.Eventfd(0, unix.EFD_CLOEXEC); err == nil {
		f.held = os.NewFile(uintptr(spare), "spare")
	}
	return f
}

func (f *file) prepare() error {
	directory := filepath.Dir(f.path)
	if err := os.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	if err := unix.Access(directory, unix.W_OK|unix.X_OK); err != nil {
		return &os.PathError{Op: "write to", Path: directory, Err: err}
	}
	return nil
}

// create keeps clear of Go's poller, which ends the process if it lacks descriptors.
func (f *file) create() error {
	if f.held != nil {
		f.held.Close()
	}
	// O_EXCL follows no link that another user of the directory has laid.
	fd, err := unix.Open(f.path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_APPEND|unix.O_CLOEXEC, 0o640)
	if err != nil {
		return fault.Explain(&os.PathError{Op: "create", Path: f.path, Err: err})
	}
	f.held, f.exists = os.NewFile(uintptr(fd), f.path), true
	return nil
}

func (f *file) append(line []byte) error {
	if f.size+len(line) > MaxFile {
		if err := os.Rename(f.path, f.path+".1"); err != nil && !os.IsNotExist(err) {
			return err
		}
		f.exists, f.size = false, 0
	}
	if !f.exists {
		if err := f.create(); err != nil {
			return err
		}
	}
	f.size += len(line)
	_, err := f.held.Write(line)
	return err
}
