//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package gpu

// #include "runtime.h"
import "C"

import (
	"errors"
	"runtime"
	"unsafe"

	"weft/internal/gdr"
)

type cuda struct{ library }

func (cuda) Vendor() gdr.Vendor { return gdr.NVIDIA }

func (c cuda) WithSample(use func(gdr.Sample)) error {
	runtime.LockOSThread() // the current context belongs to the thread
	defer runtime.UnlockOSThread()
	leave, err := c.enterContext()
	if err != nil {
		return err
	}
	defer leave()
	defer c.relaxCapture("cuThreadExchangeStreamCaptureMode")()

	var memory unsafe.Pointer
	if err := c.call("cuMemAlloc_v2", func(f unsafe.Pointer) C.int { return C.cu_alloc(f, &memory, sampleSize) }); err != nil {
		return err
	}
	defer func() { _ = c.callOn("cuMemFree_v2", memory) }()
	var fd C.int
	err = c.call("cuMemGetHandleForAddressRange", func(f unsafe.Pointer) C.int { return C.cu_export(f, &fd, memory, sampleSize) })
	useSample(newSample(memory, fd, 0, err), use)
	return nil
}

// enterContext uses the thread's context, or else borrows one that the process has.
func (c cuda) enterContext() (leave func(), err error) {
	var context unsafe.Pointer
	if err := c.call("cuCtxGetCurrent", func(f unsafe.Pointer) C.int { return C.call_out_handle(f, &context) }); err != nil {
		return nil, err
	}
	if context != nil {
		return func() {}, nil
	}
	device, err := c.activeDevice()
	if err != nil {
		return nil, err
	}
	if err := c.call("cuDevicePrimaryCtxRetain", func(f unsafe.Pointer) C.int { return C.cu_primary_retain(f, &context, device) }); err != nil {
		return nil, err
	}
	release := func() {
		_ = c.call("cuDevicePrimaryCtxRelease_v2", func(f unsafe.Pointer) C.int { return C.call_int(f, device) })
	}
	if err := c.callOn("cuCtxPushCurrent_v2", context); err != nil {
		release()
		return nil, err
	}
	return func() {
		_ = c.call("cuCtxPopCurrent_v2", func(f unsafe.Pointer) C.int { return C.call_out_handle(f, &context) })
		release()
	}, nil
}

// activeDevice finds a GPU whose primary context exists. Retaining any other would create it.
func (c cuda) activeDevice() (C.int, error) {
	var count, device, active C.int
	if err := c.call("cuDeviceGetCount", func(f unsafe.Pointer) C.int { return C.call_out_int(f, &count) }); err != nil {
		return 0, err
	}
	for ordinal := range count {
		if err := c.call("cuDeviceGet", func(f unsafe.Pointer) C.int { return C.cu_device_get(f, &device, ordinal) }); err != nil {
			return 0, err
		}
		if err := c.call("cuDevicePrimaryCtxGetState", func(f unsafe.Pointer) C.int { return C.cu_primary_state(f, device, &active) }); err != nil {
			return 0, err
		}
		if active != 0 {
			return device, nil
		}
	}
	return 0, errors.New("the process has no CUDA context")
}
