//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package gpu

// #include "runtime.h"
import "C"

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"weft/internal/gdr"
)

// The kinds of memory that RCCL registers.
const (
	fineGrained = 1
	uncached    = 3 // old releases lack it
)

// hip also reaches the HSA runtime, since a handle finds the symbols of a library's dependencies.
type hip struct {
	library

	mu        sync.Mutex
	scratches map[C.int]gdr.Sample // by device
}

func (*hip) Vendor() gdr.Vendor { return gdr.AMD }

func (h *hip) WithSample(use func(gdr.Sample)) error {
	runtime.LockOSThread() // the current device belongs to the thread
	defer runtime.UnlockOSThread()
	if err := h.checkStarted(); err != nil {
		return err
	}
	defer h.relaxCapture("hipThreadExchangeStreamCaptureMode")()
	sample, err := h.allocate(fineGrained)
	if err != nil {
		return err
	}
	defer func() { _ = h.callOn("hipFree", unsafe.Pointer(unsafe.SliceData(sample.Bytes))) }()
	useSample(sample, use)
	return nil
}

func (h *hip) Scratch(memory []byte) (sample gdr.Sample, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := h.checkStarted(); err != nil {
		return sample, err
	}
	var owner, current C.int
	address := unsafe.Pointer(unsafe.SliceData(memory))
	if err := h.call("hipPointerGetAttribute", func(f unsafe.Pointer) C.int { return C.hip_owner(f, &owner, address) }); err != nil {
		return sample, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if kept, found := h.scratches[owner]; found {
		return kept, nil
	}
	if err := h.call("hipGetDevice", func(f unsafe.Pointer) C.int { return C.call_out_int(f, &current) }); err != nil {
		return sample, err
	}
	if err := h.setDevice(owner); err != nil {
		return sample, err
	}
	defer func() { _ = h.setDevice(current) }()
	defer h.relaxCapture("hipThreadExchangeStreamCaptureMode")()
	if sample, err = h.allocate(uncached); err != nil {
		sample, err = h.allocate(fineGrained)
	}
	if err == nil {
		h.scratches[owner] = sample
	}
	return sample, err
}

// checkStarted comes first, as any HIP call would start the runtime.
func (h *hip) checkStarted() error {
	if err := h.call("hsa_system_get_info", func(f unsafe.Pointer) C.int { return C.hsa_version(f) }); err != nil {
		return fmt.Errorf("the process has not started HIP: %w", err)
	}
	return nil
}

func (h *hip) setDevice(device C.int) error {
	return h.call("hipSetDevice", func(f unsafe.Pointer) C.int { return C.call_int(f, device) })
}

func (h *hip) allocate(kind C.uint) (gdr.Sample, error) {
	var memory unsafe.Pointer
	if err := h.call("hipExtMallocWithFlags", func(f unsafe.Pointer) C.int { return C.hip_alloc(f, &memory, sampleSize, kind) }); err != nil {
		return gdr.Sample{}, err
	}
	var fd C.int
	var offset C.uint64_t
	err := h.call("hsa_amd_portable_export_dmabuf", func(f unsafe.Pointer) C.int { return C.hsa_export(f, memory, sampleSize, &fd, &offset) })
	return newSample(memory, fd, offset, err), nil
}
