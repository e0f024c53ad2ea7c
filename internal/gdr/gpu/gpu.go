// Package gpu borrows a little memory from a GPU runtime that the process is
// using already. It never loads a runtime, starts one or creates a context.
package gpu

// #cgo LDFLAGS: -ldl
// #include "runtime.h"
import "C"

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"weft/internal/gdr"
)

// sampleSize is one large GPU page, so that the sample is aligned for any host
// page size and shares its pages with nothing.
const sampleSize = 2 << 20

// Loaded returns the runtime in this process, or nil. Use it on the thread on
// which NCCL called, where the rank's own GPU is current.
func Loaded() gdr.Runtime {
	// HIP comes first: a program links it only to use it, whereas MPI and UCX load libcuda to look.
	if lib, ok := find("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"); ok {
		return &hip{library: lib, scratches: map[C.int]gdr.Sample{}}
	}
	if lib, ok := find("libcuda.so.1"); ok {
		return cuda{lib}
	}
	return nil
}

// library keeps its reference for good, so that the runtime cannot be unloaded during a test registration.
type library struct{ handle unsafe.Pointer }

func find(names ...string) (library, bool) {
	for _, name := range names {
		text := C.CString(name)
		handle := C.dlopen(text, C.RTLD_LAZY|C.RTLD_NOLOAD)
		C.free(unsafe.Pointer(text))
		if handle != nil {
			return library{handle}, true
		}
	}
	return library{}, false
}

// call hands the named function to invoke, and turns its status into an error.
func (l library) call(name string, invoke func(function unsafe.Pointer) C.int) error {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	function := C.dlsym(l.handle, text)
	if function == nil {
		return fmt.Errorf("the GPU runtime has no %s", name)
	}
	if status := invoke(function); status != 0 {
		return fmt.Errorf("%s returned %d", name, status)
	}
	return nil
}

func (l library) callOn(name string, handle unsafe.Pointer) error {
	return l.call(name, func(f unsafe.Pointer) C.int { return C.call_handle(f, handle) })
}

// relaxCapture lets this thread allocate while another captures a graph, which
// would otherwise spoil the capture. A runtime without the call has no graphs.
func (l library) relaxCapture(exchange string) (restore func()) {
	const relaxed = 2
	mode := C.int(relaxed)
	swap := func() error {
		return l.call(exchange, func(f unsafe.Pointer) C.int { return C.call_out_int(f, &mode) })
	}
	if swap() != nil {
		return func() {}
	}
	return func() { _ = swap() }
}

func newSample(memory unsafe.Pointer, fd C.int, offset C.uint64_t, exportErr error) gdr.Sample {
	sample := gdr.Sample{Bytes: unsafe.Slice((*byte)(memory), sampleSize), FD: -1, ExportErr: exportErr}
	if exportErr == nil {
		sample.FD, sample.Offset = int(fd), uint64(offset)
	}
	return sample
}

func useSample(sample gdr.Sample, use func(gdr.Sample)) {
	if sample.ExportErr == nil {
		defer unix.Close(sample.FD)
	}
	use(sample)
}
