package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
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
	// callTimeout is how long one caller may keep the others waiting.
	callTimeout = 500 * time.Millisecond
	acceptPause = 200 * time.Millisecond
)

// Answers is what a process does for its callers. None of it may wait for another process.
type Answers struct {
	Snapshot func() Snapshot
	// Note takes what another process of the same user has sent.
	Note func(note []byte)
	// Job gathers the snapshots of the whole job, and calls reply once.
	Job func(reply func(gathered []byte))
}

// Server is a process's socket.
type Server struct {
	Address Address

	process     wire.Process
	libraryCopy string
	answers     Answers
	guard       fault.Guard
	file        *os.File
	listener    socket
}

// NewServer names the socket. Until Offer, nobody can call it.
func NewServer(process wire.Process, answers Answers, g fault.Guard) *Server {
	// Being random, the name cannot be taken beforehand.
	libraryCopy := fmt.Sprintf("%08x", uint32(sys.RandomUint64()))
	return &Server{Address: NewAddress(process, libraryCopy), process: process, libraryCopy: libraryCopy, answers: answers, guard: g}
}

// Offer answers callers, one at a time.
func (s *Server) Offer() (err error) {
	if s.listener, err = newSocket(); err != nil {
		return fault.Explain(err)
	}
	s.file = os.NewFile(uintptr(s.listener), "snapshots")
	sys.CloseOnFork(s.file)
	if err = unix.Bind(int(s.listener), &unix.SockaddrUnix{Name: string(s.Address)}); err == nil {
		err = errors.Join(unix.Listen(int(s.listener), ListenBacklog), unix.SetNonblock(int(s.listener), true))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("listen on %s: %w", s.Address, err), s.file.Close())
	}
	s.guard.Go(s.serve)
	return nil
}

// Close ends the offer.
func (s *Server) Close() error { return unix.Shutdown(int(s.listener), unix.SHUT_RDWR) }

// Stamp adds whose snapshot it is, and the time.
func (s *Server) Stamp(snapshot Snapshot) Snapshot {
	snapshot.Format, snapshot.Process, snapshot.Copy = Format, s.process, s.libraryCopy
	snapshot.Time, snapshot.Release = time.Now(), config.Release
	snapshot.State, snapshot.UID = Running, os.Geteuid()
	return snapshot
}

func (s *Server) serve() {
	for {
		// A blocking accept would hold a descriptor while it waits.
		ready := []unix.PollFd{{Fd: int32(s.listener), Events: unix.POLLIN}}
		_, err := unix.Poll(ready, -1)
		if ready[0].Revents&unix.POLLHUP != 0 {
			s.file.Close()
			return
		}
		if err == nil {
			err = s.answerOne()
		}
		switch {
		case errors.Is(err, unix.EBADF), errors.Is(err, unix.ENOTSOCK):
			return // the host has closed the socket
		case err != nil && !errors.Is(err, unix.EINTR):
			sys.Pause(acceptPause)
		}
	}
}

func (s *Server) answerOne() error {
	fd, _, err := unix.Accept4(int(s.listener), unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	caller, deadline := socket(fd), time.Now().Add(callTimeout)
	switch request, isOwnUser := caller.request(deadline); {
	case request == bringsNote && isOwnUser:
		if note, err := caller.readAll(MaxNote, deadline); err == nil {
			s.answers.Note(note)
		}
	// The blank line detects a caller that has given up, before any work is done.
	case request == bringsNote, request == 0, caller.write([]byte("\n"), deadline) != nil:
	case request == wantsJob:
		s.answers.Job(func(gathered []byte) {
			s.guard.Go(func() {
				defer caller.close()
				_ = caller.write(gathered, time.Now().Add(jobTimeout)) // the caller reports what it lacks
			})
		})
		return nil
	default:
		var text []byte
		text, err = json.Marshal(s.Stamp(s.answers.Snapshot()))
		_ = caller.write(text, time.Now().Add(callTimeout)) // likewise
	}
	caller.close()
	return err
}

// request returns zero for a caller that is neither this user nor root.
func (s socket) request(deadline time.Time) (kind byte, isOwnUser bool) {
	owner, err := s.owner()
	if err != nil || owner.Uid != 0 && !IsOwnUser(owner.Uid) {
		return 0, false
	}
	var first [1]byte
	_, _ = s.read(first[:], deadline) // which leaves it zero
	return first[0], IsOwnUser(owner.Uid)
}
