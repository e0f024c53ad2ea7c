// Package libfabric binds the part of libfabric that weft uses. The library is
// opened at run time, so one binary serves every release, and hosts with none.
package libfabric

/*
#cgo LDFLAGS: -ldl
#include "binding.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"weft/internal/advice"

	"golang.org/x/sys/unix"
)

// Version is a libfabric release or API level.
type Version uint32

// NewVersion returns the version major.minor.
func NewVersion(major, minor uint16) Version { return Version(major)<<16 | Version(minor) }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v>>16, v&0xffff) }

// Library is the loaded libfabric.
type Library struct{ Version Version }

var load = sync.OnceValues(func() (*Library, error) {
	// The loader's error text belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if failure := C.weft_fi_load(); failure != nil {
		return nil, advice.Notice{
			Text: "cannot load libfabric.so.1 (" + C.GoString(failure) + ")",
			Cure: advice.Do("Install the package libfabric1 (Debian, Ubuntu) or libfabric (RHEL), or add its folder to LD_LIBRARY_PATH"),
		}
	}
	return &Library{Version: Version(C.weft_fi_version())}, nil
})

// Load opens libfabric, or shares the copy that the process has.
func Load() (*Library, error) { return load() }

// keepSignalHandlers returns the function that puts the present handlers back.
func keepSignalHandlers() (restore func()) {
	runtime.LockOSThread()
	C.weft_save_handlers()
	return func() {
		C.weft_restore_handlers()
		runtime.UnlockOSThread()
	}
}

// api is the level to ask for. It sets the size of the structs that the library
// fills, so it stays at what this binding leaves room for.
func (l *Library) api() C.uint32_t { return C.uint32_t(min(l.Version, NewVersion(1, 20))) }

// Errno is a libfabric error code. The low ones are the system's.
type Errno int //nolint:errname // named like syscall.Errno

// ErrAgain means: make progress, then try again.
const ErrAgain = Errno(C.FI_EAGAIN)

func (e Errno) Error() string {
	if e < C.FI_ERRNO_OFFSET {
		return unix.Errno(e).Error()
	}
	return C.GoString(C.weft_fi_strerror(C.int(e)))
}

// Is lets errors.Is compare with the system's codes.
func (e Errno) Is(target error) bool {
	system, ok := errors.AsType[unix.Errno](target)
	return ok && system == unix.Errno(e)
}

// check names the call that returned a negative result.
func check[R C.int | C.ssize_t](call string, result R) error {
	switch {
	case result >= 0:
		return nil
	case result == -C.FI_EAGAIN:
		return ErrAgain // it is common, and this way allocates nothing
	}
	return fmt.Errorf("%s: %w", call, Errno(-result))
}

func closeFid(what string, fid *C.struct_fid) error {
	return check("fi_close of "+what, C.fi_close(fid))
}
