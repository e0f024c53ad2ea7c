//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package gpu

// #include "runtime.h"
import "C"

import (
	"fmt"
	"runtime"
	"unsafe"

	"weft/internal/gdr"
)

// hip also reaches the HSA runtime, since a handle finds the symbols of a library's dependencies.
type hip struct{ library }

func (hip) Vendor() gdr.Vendor { return gdr.AMD }

func (h hip) Lend(use func(gdr.Sample)) error {
	runtime.LockOSThread() // the current device belongs to the thread
	defer runtime.UnlockOSThread()
	// Any HIP call would start the runtime. This one fails instead.
	if err := h.call("hsa_system_get_info", func(f unsafe.Pointer) C.int { return C.hsa_version(f) }); err != nil {
		return fmt.Errorf("the process has not started HIP: %w", err)
	}
	defer h.relaxCapture("hipThreadExchangeStreamCaptureMode")()

	var memory unsafe.Pointer // fine-grained, like the buffers that RCCL registers
	if err := h.call("hipExtMallocWithFlags", func(f unsafe.Pointer) C.int { return C.hip_alloc(f, &memory, sampleSize) }); err != nil {
		return err
	}
	defer func() { _ = h.callOn("hipFree", memory) }()
	var fd C.int
	var offset C.uint64_t
	err := h.call("hsa_amd_portable_export_dmabuf", func(f unsafe.Pointer) C.int { return C.hsa_export(f, memory, sampleSize, &fd, &offset) })
	lend(memory, fd, offset, err, use)
	return nil
}
