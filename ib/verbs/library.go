// Package verbs binds the part of libibverbs that weft uses. The library is
// opened at run time, and what old releases lack is looked up by name, so one
// binary serves every release whichever headers it was built with.
package verbs

/*
#cgo LDFLAGS: -ldl
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"weft/internal/advice"

	"golang.org/x/sys/unix"
)

// Library is the loaded libibverbs.
type Library struct {
	// RelaxedOrdering says that this release knows the access flag.
	RelaxedOrdering bool
}

var load = sync.OnceValues(func() (*Library, error) {
	// The loader's error text belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if failure := C.weft_ibv_load(); failure != nil {
		return nil, advice.Notice{
			Text: "cannot load libibverbs.so.1 (" + C.GoString(failure) + ")",
			Cure: advice.Do("Install the packages libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (RHEL), or add its folder to LD_LIBRARY_PATH"),
		}
	}
	return &Library{RelaxedOrdering: bool(C.weft_ibv_has_relaxed_ordering())}, nil
})

// Load opens libibverbs, or shares the copy that the process has.
func Load() (*Library, error) { return load() }

// ErrUnlisted says that the library lacks a device's provider or its node.
var ErrUnlisted = errors.New("libibverbs does not list it")

// Open opens the device of this name.
func (*Library) Open(name string) (*Device, error) {
	var count C.int
	list := C.weft_ibv_get_device_list(&count)
	if list == nil {
		return nil, ErrUnlisted // the kernel has no verbs
	}
	defer C.weft_ibv_free_device_list(list)
	for _, device := range unsafe.Slice(list, count) {
		if C.GoString(&device.name[0]) == name {
			return openDevice(device)
		}
	}
	return nil, ErrUnlisted
}

// check names the call that returned a negative errno.
func check(call string, result C.int) error {
	if result >= 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", call, unix.Errno(-result))
}

// refused names the call that returned NULL. Some providers set no errno.
func refused(call string, errno error) error {
	return fmt.Errorf("%s: %w", call, cmp.Or(errno, error(unix.EIO)))
}
