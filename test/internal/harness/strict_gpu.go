package harness

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The strict layer takes this window for GPU memory. It lies between a Go executable
// and its heap, where neither the loader nor the race detector puts anything.
const (
	gpuStart = 0x60_0000_0000
	gpuSize  = 64 << 20
)

// FakeGPU is fake GPU memory.
type FakeGPU struct {
	// Memory is what a plugin is given. Any touch of it faults.
	Memory []byte
	// Contents is where its bytes really are.
	Contents []byte
}

// MapFakeGPU maps the window, once in a process.
func MapFakeGPU() (FakeGPU, error) {
	start, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, gpuStart), 2*gpuSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE)
	if err != nil {
		return FakeGPU{}, fmt.Errorf("map fake GPU memory: %w", err)
	}
	both := unsafe.Slice((*byte)(start), 2*gpuSize)
	return FakeGPU{both[:gpuSize], both[gpuSize:]}, unix.Mprotect(both[gpuSize:], unix.PROT_READ|unix.PROT_WRITE)
}
