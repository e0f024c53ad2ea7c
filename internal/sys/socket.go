package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// ArrivalIndex returns the interface by which an accepted IPv4 TCP connection came, or zero if that is not known.
func ArrivalIndex(fd int) int {
	var option struct {
		unix.Cmsghdr
		unix.Inet4Pktinfo
	}
	size := uint32(unsafe.Sizeof(option))
	// A failure of either call leaves zero.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_IP, unix.IP_PKTOPTIONS,
		uintptr(unsafe.Pointer(&option)), uintptr(unsafe.Pointer(&size)), 0)
	return int(option.Ifindex)
}
