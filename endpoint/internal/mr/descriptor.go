package mr

// NCCL closes a dma-buf's descriptor as soon as it has registered the memory. With a copy
// of it, a standby need not register the memory until it serves, and a NIC that was reset
// can register it again.

import (
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/sys"
)

// descriptorShare leaves most of the process's descriptors to others.
const descriptorShare = 4

// copyDescriptor returns nil if the process has few descriptors to spare.
func copyDescriptor(lent *transport.DMABuf) *transport.DMABuf {
	var limit unix.Rlimit
	fd, err := unix.FcntlInt(uintptr(lent.FD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	// The kernel gives out the lowest free number.
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || uint64(fd) >= limit.Cur/descriptorShare {
		_ = unix.Close(fd)
		return nil
	}
	sys.CloseFDOnFork(fd) // or a child would keep the GPU's memory allocated
	return &transport.DMABuf{FD: fd, Offset: lent.Offset, Lasting: true}
}

func (g *Registration) keepDescriptor(lent *transport.DMABuf) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.descriptor == nil {
		g.descriptor = copyDescriptor(lent)
	}
}

// HasDescriptor reports whether Pin needs none from its caller.
func (g *Registration) HasDescriptor() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.descriptor != nil
}
