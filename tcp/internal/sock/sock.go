// Package sock binds the system calls of the data path. None of them waits, so
// they bypass Go's scheduler, and none allocates.
package sock

import (
	"errors"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrAgain means that the socket has no bytes, or no room.
var ErrAgain = errors.New("the socket is not ready")

// FD is a socket that does not block.
type FD int

// Read fills first, which is not empty, and then second. The end of the stream is io.EOF.
func (fd FD) Read(first, second []byte) (int, error) {
	count, err := fd.transfer(unix.SYS_RECVFROM, unix.SYS_RECVMSG, first, second, 0)
	if count == 0 && err == nil {
		return 0, io.EOF
	}
	return count, err
}

// Write sends first and then second, as far as the kernel takes them.
func (fd FD) Write(first, second []byte) (int, error) {
	return fd.transfer(unix.SYS_SENDTO, unix.SYS_SENDMSG, first, second, unix.MSG_NOSIGNAL)
}

func (fd FD) transfer(single, vectored uintptr, first, second []byte, flags uintptr) (int, error) {
	var count uintptr
	var errno unix.Errno
	if len(second) == 0 {
		count, _, errno = unix.RawSyscall6(single, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(first))), uintptr(len(first)), flags, 0, 0)
	} else {
		parts := [...]unix.Iovec{{Base: unsafe.SliceData(first), Len: uint64(len(first))}, {Base: &second[0], Len: uint64(len(second))}}
		message := unix.Msghdr{Iov: &parts[0], Iovlen: uint64(len(parts))}
		count, _, errno = unix.RawSyscall(vectored, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags)
	}
	switch errno {
	case 0:
		return int(count), nil
	case unix.EAGAIN:
		return 0, ErrAgain
	}
	return 0, errno
}

// Info returns the kernel's figures. What an old kernel lacks is zero, as is all of a socket that has none.
func (fd FD) Info() (info unix.TCPInfo) {
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info
}

// Ready fills events from an epoll descriptor, and returns their count.
func Ready(epoll int, events []unix.EpollEvent) (int, error) {
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(count), nil
}
