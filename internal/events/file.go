package events

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/random"
	"weft/internal/wire"
)

// MaxFile bounds a file. A full one is renamed, in place of the one before it.
const MaxFile = 1 << 20

// file is made by the first event, so a healthy process leaves nothing behind.
type file struct {
	path string
	size int
	// held is the file, and before that its directory: the first event may be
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
	name := fmt.Sprintf("weft-%.64s-%d-%08x.jsonl", host, process.PID, uint32(random.Uint64()))
	return &file{path: filepath.Join(directory, name)}
}

func (f *file) prepare() error {
	directory := filepath.Dir(f.path)
	if err := os.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	if err := unix.Access(directory, unix.W_OK|unix.X_OK); err != nil {
		return &os.PathError{Op: "write to", Path: directory, Err: err}
	}
	_ = f.hold(directory, unix.O_PATH) // a descriptor may yet come free
	return nil
}

// hold keeps clear of Go's poller, which ends the process if it lacks descriptors.
func (f *file) hold(path string, flags int) error {
	if f.held != nil {
		f.held.Close()
	}
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o640)
	if err != nil {
		return fault.Explain(&os.PathError{Op: "open", Path: path, Err: err})
	}
	f.held = os.NewFile(uintptr(fd), path)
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
		// O_EXCL follows no link that another user of the directory has laid.
		if err := f.hold(f.path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_APPEND); err != nil {
			return err
		}
		f.exists = true
	}
	f.size += len(line)
	_, err := f.held.Write(line)
	return err
}
