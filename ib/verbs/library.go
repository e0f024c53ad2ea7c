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
		return nil, fmt.Errorf("cannot load libibverbs.so.1 (%s). Install the packages libibverbs1 and ibverbs-providers (Debian, Ubuntu) "+
			"or libibverbs (RHEL), or add its folder to LD_LIBRARY_PATH", C.GoString(failure))
	}
	return &Library{RelaxedOrdering: bool(C.weft_ibv_has_relaxed_ordering())}, nil
})

// Load opens libibverbs, or shares the copy that the process has.
func Load() (*Library, error) { return load() }

// Names lists the devices that the library has a provider for.
func (*Library) Names() (names []string) {
	eachDevice(func(name string, _ *C.struct_ibv_device) { names = append(names, name) })
	return names
}

// Open opens the device of this name.
func (*Library) Open(name string) (device *Device, err error) {
	err = errors.New("libibverbs does not list it")
	eachDevice(func(listed string, raw *C.struct_ibv_device) {
		if listed == name {
			device, err = openDevice(raw)
		}
	})
	return device, err
}

func eachDevice(visit func(name string, device *C.struct_ibv_device)) {
	var count C.int
	list := C.weft_ibv_get_device_list(&count)
	if list == nil {
		return // the kernel has no verbs
	}
	defer C.weft_ibv_free_device_list(list)
	for _, device := range unsafe.Slice(list, count) {
		visit(C.GoString(&device.name[0]), device)
	}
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
