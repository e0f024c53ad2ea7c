package sys

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxDescriptors is the kernel's usual limit on descriptors.
const MaxDescriptors = 1 << 20

// SocketTable is read by C in the child, where no Go can run. A descriptor is listed
// for as long as it has the inode given here, so nothing need be taken off.
type SocketTable struct {
	End    uint64                 // past the highest descriptor listed
	Inodes [MaxDescriptors]uint64 // each with its file system's number in the high half
}

var (
	// ForkSockets is the process's table.
	ForkSockets   SocketTable
	forkSocketsMu sync.Mutex
)

// CloseOnFork lists a socket that a forked child must not keep. A peer learns of
// this process's death when the socket closes, and close-on-exec does not cover a
// child that never calls exec.
func CloseOnFork(socket syscall.Conn) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { CloseFDOnFork(int(fd)) })
}

// CloseFDOnFork is CloseOnFork for a bare descriptor, of any kind.
func CloseFDOnFork(fd int) {
	var status unix.Stat_t
	if fd < MaxDescriptors && unix.Fstat(fd, &status) == nil {
		forkSocketsMu.Lock()
		defer forkSocketsMu.Unlock()
		ForkSockets.Inodes[fd], ForkSockets.End = status.Ino^status.Dev<<32, max(ForkSockets.End, uint64(fd)+1)
	}
}
