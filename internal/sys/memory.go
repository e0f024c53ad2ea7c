// Package sys holds weft's small dealings with the kernel: raw memory, random
// numbers, sleeping on a descriptor, and what a forked child must close.
package sys

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Address is a place in this process, in host or GPU memory.
type Address uint64

// AddressOf returns where b starts, without touching it.
func AddressOf(b []byte) Address {
	return Address(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
}

// Offset returns where inner starts within outer, and whether all of it lies
// there.
func Offset(outer, inner []byte) (offset uint64, inside bool) {
	offset = uint64(AddressOf(inner) - AddressOf(outer))
	return offset, offset <= uint64(len(outer)) && uint64(len(inner)) <= uint64(len(outer))-offset
}

// Map returns zeroed memory outside Go's heap, which C libraries may keep
// pointers into.
func Map(size int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes for message buffers: %w", size, err)
	}
	return b, nil
}

// Unmap frees what Map returned. Every back end that was given it must be closed:
// providers cache registrations, and they do not see Go's munmap.
func Unmap(b []byte) error { return unix.Munmap(b) }
