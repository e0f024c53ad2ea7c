package nccl

// #include "abi.h"
import "C"

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Poison fills the outputs that NCCL leaves uninitialised.
const Poison = C.HOST_POISON

// Memory is a zeroed mapping outside the Go heap, fit to hand to a plugin.
type Memory struct {
	mapping []byte
	data    []byte
}

// Alloc maps size bytes, starting on a page boundary.
func Alloc(size int) (*Memory, error) {
	mapping, err := mapAnonymous(max(size, 1), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, err
	}
	return &Memory{mapping, mapping[:size]}, nil
}

// AllocGuarded maps size bytes between two inaccessible pages. The bytes end where the second begins, so they are
// only as aligned as size is.
func AllocGuarded(size int) (*Memory, error) {
	page := os.Getpagesize()
	end := page + roundUp(size, page)
	mapping, err := mapAnonymous(end+page, unix.PROT_NONE)
	if err != nil {
		return nil, err
	}
	memory := &Memory{mapping, mapping[end-size : end]}
	if err := unix.Mprotect(mapping[page:end], unix.PROT_READ|unix.PROT_WRITE); err != nil {
		_ = memory.Free()
		return nil, fmt.Errorf("open %d guarded bytes: %w", size, err)
	}
	return memory, nil
}

func mapAnonymous(size, protection int) ([]byte, error) {
	mapping, err := unix.Mmap(-1, 0, size, protection, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	return mapping, nil
}

// Bytes is the usable memory.
func (m *Memory) Bytes() []byte { return m.data[:len(m.data):len(m.data)] }

// Free unmaps the memory.
func (m *Memory) Free() error { return unix.Munmap(m.mapping) }

// Revoke frees the pages but keeps their addresses from being reused, so that any later access faults.
func (m *Memory) Revoke() error { return m.remap(unix.PROT_NONE) }

// Renew puts fresh zeroed pages at the same addresses, as an allocator does that reuses them. Guard pages are lost.
func (m *Memory) Renew() error { return m.remap(unix.PROT_READ | unix.PROT_WRITE) }

func (m *Memory) remap(protection int) error {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&m.mapping[0]), uintptr(len(m.mapping)), protection, flags); err != nil {
		return fmt.Errorf("remap %d bytes: %w", len(m.mapping), err)
	}
	return nil
}

// LoadWord reads the aligned 8 bytes at offset in one access, as a GPU does that polls a buffer.
func LoadWord(data []byte, offset int) uint64 {
	return atomic.LoadUint64((*uint64)(unsafe.Pointer(&data[offset : offset+8][0])))
}

func address(data []byte) C.uintptr_t {
	return C.uintptr_t(uintptr(unsafe.Pointer(unsafe.SliceData(data))))
}
