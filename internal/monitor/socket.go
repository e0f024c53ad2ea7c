package monitor

// Both ends of a process's socket make plain system calls. Go's poller ends the process if it is
// first needed when descriptors have run out, and Go's writes raise SIGPIPE.

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A caller sends one of these bytes first.
const (
	wantsSnapshot = 's'
	wantsJob      = 'j'
	bringsNote    = 'n' // which follows, up to the end of the stream
)

// MaxNote bounds a note between two processes, and so the snapshots of a whole job.
const MaxNote = 64 << 20

var errTooLong = errors.New("too long")

// socket is one end of a connection.
type socket int

func (s socket) close() { _ = unix.Close(int(s)) } // nothing is left to do about a failure

func (s socket) owner() (*unix.Ucred, error) {
	return unix.GetsockoptUcred(int(s), unix.SOL_SOCKET, unix.SO_PEERCRED)
}

func (s socket) write(data []byte, deadline time.Time) error {
	for len(data) > 0 {
		n, err := unix.SendmsgN(int(s), data, nil, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		if err == nil {
			data = data[n:]
		} else if err = s.retry(err, unix.POLLOUT, deadline); err != nil {
			return err
		}
	}
	return nil
}

// read returns 0 at the end of the stream.
func (s socket) read(into []byte, deadline time.Time) (int, error) {
	for {
		n, _, err := unix.Recvfrom(int(s), into, unix.MSG_DONTWAIT)
		if err == nil {
			return n, nil
		}
		if err = s.retry(err, unix.POLLIN, deadline); err != nil {
			return 0, err
		}
	}
}

func (s socket) readAll(limit int, deadline time.Time) (data []byte, err error) {
	for part := make([]byte, 32<<10); len(data) <= limit; {
		n, err := s.read(part, deadline)
		if n == 0 {
			return data, err
		}
		data = append(data, part[:n]...)
	}
	return nil, errTooLong
}

// retry waits for the socket if that can help, and otherwise returns the error.
func (s socket) retry(err error, event int16, deadline time.Time) error {
	switch left := time.Until(deadline); {
	case !errors.Is(err, unix.EAGAIN):
		return err
	case left <= 0:
		return os.ErrDeadlineExceeded
	default:
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s), Events: event}}, int(left.Milliseconds())+1) // the next try reports any error
		return nil
	}
}

func newSocket() (socket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open a unix socket: %w", err)
	}
	return socket(fd), nil
}
