package control

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// changes says that an interface or an address has changed, and not how. To wait and to take
// are apart, so that a new handle can reflect a change that the watcher has yet to wake for.
type changes struct {
	file   *os.File
	socket syscall.RawConn
}

func subscribe() (*changes, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	c := &changes{file: os.NewFile(uintptr(fd), "netlink")}
	c.socket, _ = c.file.SyscallConn() // fails only on a nil file
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		c.close()
		return nil, fmt.Errorf("subscribe to address events: %w", err)
	}
	return c, nil
}

// wait returns when there is something to take, or with an error once closed.
func (c *changes) wait() error { return c.socket.Read(isReadable) }

// take reports whether anything has changed since it was last called.
func (c *changes) take() (changed bool) {
	_ = c.socket.Control(func(fd uintptr) { // once closed, nothing changes
		var rest [1]byte // the kernel discards what does not fit
		for {
			if _, err := unix.Read(int(fd), rest[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			changed = true
		}
	})
	return changed
}

func (c *changes) close() { _ = c.file.Close() } // nothing is left to do about a failure
