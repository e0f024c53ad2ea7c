package control

import (
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	// helloTimeout is what a stranger gets once it is accepted.
	helloTimeout = 5 * time.Second
	acceptPause  = 50 * time.Millisecond
)

// spare is a descriptor kept back, so that a process that has run out can
// still take a connection and tell its peer why it fails.
type spare struct{ file atomic.Pointer[os.File] }

func (s *spare) keep() {
	if s.file.Load() != nil {
		return
	}
	if fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC); err == nil {
		if file := os.NewFile(uintptr(fd), "spare"); !s.file.CompareAndSwap(nil, file) {
			_ = file.Close() // an eventfd holds nothing
		}
	}
}

func (s *spare) release() (held bool) { return s.file.Swap(nil).Close() == nil }

func (n *Node) startAccepting(listener *net.TCPListener) {
	sys.CloseOnFork(listener)
	n.reserve.keep()
	n.config.Guard.Go(func() { n.accept(listener) })
}

func (n *Node) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		switch {
		case err == nil:
			sys.CloseOnFork(conn)
			n.config.Guard.Go(func() { n.serve(conn) })
			n.reserve.keep()
		case errors.Is(err, net.ErrClosed):
			return
		case fault.OutOfDescriptors(err) && n.reserve.release():
		case fault.OutOfDescriptors(err) && hasCaller(listener):
			n.host.Refuse(AnyListener, fault.Explain(err))
			fallthrough
		default:
			time.Sleep(acceptPause)
		}
	}
}

// hasCaller reports whether a connection waits. Without a free descriptor,
// accept fails even when none does.
func hasCaller(listener *net.TCPListener) (waiting bool) {
	withDescriptor(listener, func(fd int) { waiting = isReadable(uintptr(fd)) })
	return waiting
}

// serve drops a stranger without a word, and joins a peer to its session.
func (n *Node) serve(conn *net.TCPConn) {
	if !n.admit(conn) {
		_ = conn.Close() // nothing is left to do about a failure
	}
}

func (n *Node) admit(conn *net.TCPConn) bool {
	_ = conn.SetDeadline(time.Now().Add(helloTimeout)) // fails only on a closed connection
	hello, err := readHello(conn)
	if err != nil {
		return false
	}
	_ = conn.SetDeadline(time.Time{})
	callsBack := hello.Resumes && hello.Listener == AnyListener
	if !callsBack && !isSecret(hello.Secret, n.secret) {
		return false
	}
	incompatible := wire.Compatible(n.config.Identity, hello.Identity)
	if incompatible != nil && !callsBack {
		n.host.Refuse(hello.Listener, incompatible)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	key := sessionKey{hello.Session, callsBack}
	s := n.sessions[key]
	// A process that calls back proves itself by the secret that it was called with.
	if n.closed || s == nil && hello.Resumes || callsBack && !isSecret(hello.Secret, s.hello.Secret) {
		return false
	}
	// A new socket has room for this, so the write does not wait.
	_, err = conn.Write(wire.AppendFrame([]byte(wire.Magic), &wire.Hello{Identity: n.config.Identity, Addresses: n.layout.addresses()}))
	if err != nil || incompatible != nil {
		return false
	}
	if s == nil {
		from := endsOf(conn).remote
		s = n.newSessionLocked(key, wire.Peer{Host: hello.Host, Address: from})
		s.firstListener, s.sameHost = hello.Listener, n.layout.holds(from)
		s.hello = wire.Hello{Identity: n.config.Identity, Secret: n.secret, Session: hello.Session}
	}
	if l := s.attachLocked(conn, hello); l != nil {
		s.noteArrivalLocked(l)
	} else {
		abort(conn) // a plain close would say that this process has left
	}
	return true
}

func isSecret(given, secret sys.Secret) bool {
	return subtle.ConstantTimeCompare(given[:], secret[:]) == 1
}

func readHello(conn io.Reader) (*wire.Hello, error) {
	var magic [len(wire.Magic)]byte
	if _, err := io.ReadFull(conn, magic[:]); err != nil {
		return nil, err
	}
	if string(magic[:]) != wire.Magic {
		return nil, errors.New("it does not speak weft's protocol")
	}
	return wire.ReadFrame[wire.Hello](conn, wire.MaxHello)
}
