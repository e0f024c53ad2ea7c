package strict

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The layer takes this window for GPU memory. It lies between a Go executable
// and its heap, where neither the loader nor the race detector puts anything.
const (
	gpuStart = 0x60_0000_0000
	gpuSize  = 64 << 20
)

// GPU is fake GPU memory.
type GPU struct {
	// Memory is what a plugin is given. Any touch of it faults.
	Memory []byte
	// Contents is where its bytes really are.
	Contents []byte
}

// MapGPU maps the window, once in a process.
func MapGPU() (GPU, error) {
	start, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, gpuStart), 2*gpuSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE)
	if err != nil {
		return GPU{}, fmt.Errorf("map fake GPU memory: %w", err)
	}
	both := unsafe.Slice((*byte)(start), 2*gpuSize)
	return GPU{both[:gpuSize], both[gpuSize:]}, unix.Mprotect(both[gpuSize:], unix.PROT_READ|unix.PROT_WRITE)
}
