package monitor

// The server makes plain system calls. Go's poller ends the process if it is
// first needed when descriptors have run out, and Go's writes raise SIGPIPE.

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	// ListenBacklog bounds the calls that the kernel keeps for a stopped process.
	ListenBacklog = 128
	// writeTimeout is how long one caller may keep the others waiting.
	writeTimeout = 500 * time.Millisecond
	acceptPause  = 200 * time.Millisecond
)

// Server offers a process's snapshots.
type Server struct {
	Address Address

	process     wire.Process
	libraryCopy string
	take        func() Snapshot
	socket      *os.File
	fd          int
}

// Offer answers each caller with what take returns, one caller at a time.
func Offer(process wire.Process, take func() Snapshot, g fault.Guard) (*Server, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fault.Explain(fmt.Errorf("open a unix socket: %w", err))
	}
	// Being random, the name cannot be taken beforehand. crypto/rand would start the poller.
	s := &Server{process: process, libraryCopy: fmt.Sprintf("%08x", rand.Uint32()), take: take, fd: fd}
	s.Address, s.socket = NewAddress(process, s.libraryCopy), os.NewFile(uintptr(fd), "snapshots")
	sys.CloseOnFork(s.socket)
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: string(s.Address)}); err == nil {
		err = errors.Join(unix.Listen(fd, ListenBacklog), unix.SetNonblock(fd, true))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen on %s: %w", s.Address, err), s.socket.Close())
	}
	g.Go(s.serve)
	return s, nil
}

// Close ends the offer.
func (s *Server) Close() error { return unix.Shutdown(s.fd, unix.SHUT_RDWR) }

func (s *Server) serve() {
	for {
		// A blocking accept would hold a descriptor while it waits.
		ready := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}
		_, err := unix.Poll(ready, -1)
		if ready[0].Revents&unix.POLLHUP != 0 {
			s.socket.Close()
			return
		}
		if err == nil {
			err = s.answerOne()
		}
		switch {
		case errors.Is(err, unix.EBADF), errors.Is(err, unix.ENOTSOCK):
			return // the host has closed the socket
		case err != nil && !errors.Is(err, unix.EINTR):
			pause := unix.NsecToTimespec(acceptPause.Nanoseconds())
			_ = unix.Nanosleep(&pause, nil) // waking early does no harm
		}
	}
}

func (s *Server) answerOne() error {
	caller, _, err := unix.Accept4(s.fd, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(caller)
	// The blank line detects a caller that has given up, before any work is done.
	if !isAllowed(caller) || !send(caller, []byte("\n")) {
		return nil
	}
	snapshot := s.take()
	snapshot.Format, snapshot.Process, snapshot.Copy = Format, s.process, s.libraryCopy
	snapshot.Time, snapshot.Release = time.Now(), config.Release
	text, err := json.Marshal(snapshot)
	send(caller, text)
	return err
}

func isAllowed(caller int) bool {
	peer, err := unix.GetsockoptUcred(caller, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && (peer.Uid == 0 || IsOwnUser(peer.Uid))
}

func send(caller int, text []byte) (sent bool) {
	for deadline := time.Now().Add(writeTimeout); len(text) > 0; {
		n, err := unix.SendmsgN(caller, text, nil, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		switch left := time.Until(deadline); {
		case err == nil:
			text = text[n:]
		case errors.Is(err, unix.EAGAIN) && left > 0:
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(caller), Events: unix.POLLOUT}}, int(left.Milliseconds())+1) // the next send reports any error
		default:
			return false
		}
	}
	return true
}
