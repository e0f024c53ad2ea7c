package control

import (
	"errors"
	"os"
	"syscall"

	"weft/internal/host/netif"

	"golang.org/x/sys/unix"
)

// changes says that an interface or an address has changed, and not how. To wait and to take
// are apart, so that a new handle can reflect a change that the watcher has yet to wake for.
type changes struct {
	file   *os.File
	socket syscall.RawConn
}

func subscribe() (*changes, error) {
	file, err := netif.Subscribe()
	if err != nil {
		return nil, err
	}
	c := &changes{file: file}
	c.socket, _ = file.SyscallConn() // fails only on a nil file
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
