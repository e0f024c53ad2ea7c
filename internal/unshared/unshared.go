// Package unshared lists the sockets that a forked child must not keep. A peer
// learns of this process's death when they close, and close-on-exec does not
// cover a child that never calls exec.
package unshared

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Capacity is the kernel's usual limit on descriptors.
const Capacity = 1 << 20

// Table is read by C in the child, where no Go can run. A descriptor is listed
// for as long as it has the inode given here, so nothing need be taken off.
type Table struct {
	End    uint64 // past the highest descriptor listed
	Inodes [Capacity]uint64
}

var (
	// Sockets is the process's table.
	Sockets Table
	writing sync.Mutex
)

// Keep lists a socket. One that is closed already needs no listing.
func Keep(socket syscall.Conn) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		var status unix.Stat_t
		if fd < Capacity && unix.Fstat(int(fd), &status) == nil {
			writing.Lock()
			defer writing.Unlock()
			Sockets.Inodes[fd], Sockets.End = status.Ino, max(Sockets.End, uint64(fd)+1)
		}
	})
}
