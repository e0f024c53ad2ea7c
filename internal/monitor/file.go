package monitor

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	// MaxFile bounds a file. A full one is renamed, in place of the one before it.
	MaxFile = 1 << 20
	// FilePattern matches the name of a file.
	FilePattern = "weft-*.jsonl"
	// FullSuffix is added to the name of a full file.
	FullSuffix = ".1"
)

// file is made by the first event, so a healthy process leaves nothing behind.
// It keeps clear of Go's poller, which ends the process if it lacks descriptors.
type file struct {
	directory string
	process   wire.Process
	name      string
	size      int
	// Until the file exists, these are descriptors kept for it: the first event may be
	// that descriptors have run out.
	folder, held int
	exists       bool
}

func newFile(directory string, process wire.Process) *file {
	// The host may change its working directory later.
	if absolute, err := filepath.Abs(directory); err == nil {
		directory = absolute
	}
	f := &file{directory: directory, process: process, folder: spareDescriptor(), held: spareDescriptor()}
	f.chooseName()
	return f
}

func spareDescriptor() int {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return -1
	}
	return fd
}

// chooseName picks one that no other user can have taken beforehand.
func (f *file) chooseName() {
	f.name = fmt.Sprintf("weft-%.64s-%d-%08x.jsonl", url.PathEscape(f.process.Host), f.process.PID, uint32(sys.RandomUint64()))
}

// prepare finds out early whether the folder can be used.
func (f *file) prepare() error {
	folder, err := openFolder(f.directory)
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		return nil // create has the spare descriptors
	case err != nil:
		return err
	}
	return unix.Close(folder)
}

// create opens the folder anew, as a clean-up may have removed it since the start.
func (f *file) create() (err error) {
	unix.Close(f.folder)
	unix.Close(f.held)
	if f.folder, err = openFolder(f.directory); err != nil {
		return fault.Explain(err)
	}
	if err = f.openNew(); errors.Is(err, unix.EEXIST) {
		f.chooseName()
		err = f.openNew()
	}
	if err != nil {
		return fault.Explain(f.failure("create", err))
	}
	f.exists, f.size = true, 0
	return nil
}

// openNew follows no link that another user of the folder has laid, because of O_EXCL.
func (f *file) openNew() (err error) {
	f.held, err = unix.Openat(f.folder, f.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_APPEND|unix.O_CLOEXEC, 0o600)
	return err
}

func (f *file) rotate() error {
	f.exists = false
	full := f.name
	err := unix.Renameat(f.folder, full, f.folder, f.name+FullSuffix)
	if err != nil { // another user may have taken that name
		f.chooseName()
		err = unix.Renameat(f.folder, full, f.folder, f.name+FullSuffix)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
		return f.failure("rename to", err)
	}
	return nil
}

func (f *file) append(line []byte) error {
	if f.size+len(line) > MaxFile {
		if err := f.rotate(); err != nil {
			return err
		}
	}
	if !f.exists {
		if err := f.create(); err != nil {
			return err
		}
	}
	f.size += len(line)
	for len(line) > 0 {
		n, err := unix.Write(f.held, line)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return f.failure("write", err)
		}
		line = line[max(n, 0):]
	}
	return nil
}

func (f *file) failure(op string, err error) error {
	return &os.PathError{Op: op, Path: filepath.Join(f.directory, f.name), Err: err}
}
