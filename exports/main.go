// The library that NCCL loads. This package only converts between C and Go.
package main

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "abi.h"
*/
import "C"

import (
	"errors"
	"runtime/debug"
	"unsafe"

	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/sys"
	"weft/plugin"
)

var weft = plugin.New(func(level log.Level, line string) {
	text := C.CString(line)
	defer C.free(unsafe.Pointer(text))
	var warning C.int
	if level == log.Warn {
		warning = 1
	}
	C.weft_log(warning, text)
})

func main() {}

func init() {
	C.weft_close_in_children((*C.uint64_t)(&sys.ForkSockets.End), (*C.uint64_t)(&sys.ForkSockets.Inodes[0]))
}

// recoverPanic is deferred by every function that C calls.
func recoverPanic(result *C.weft_result) {
	if value := recover(); value != nil {
		weft.Panicked(fault.DescribePanic(value))
		*result = C.weft_result(fault.Internal)
	}
}

// panicOnFault makes a stale pointer a panic, which is contained, instead of
// the end of the process.
func panicOnFault() { debug.SetPanicOnFault(true) }

func resultOf(err error) C.weft_result {
	if err == nil || errors.Is(err, plugin.ErrExiting) {
		return C.WEFT_SUCCESS
	}
	return C.weft_result(weft.Report(err))
}

// bytesAt views the host's memory, which may be a GPU's, without touching it.
func bytesAt(data unsafe.Pointer, size int64) ([]byte, error) {
	const addressSpace = 1 << 47
	if size < 0 || size > addressSpace || data == nil && size > 0 {
		return nil, fault.Internal.Errorf("called with a buffer of %d bytes at %#x", size, uintptr(data))
	}
	return unsafe.Slice((*byte)(data), size), nil
}
