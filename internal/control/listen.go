package control

import (
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	// The kernel holds a silent connection this long without a descriptor.
	deferAcceptSeconds = 30
	// helloTimeout is what a stranger gets after that, or after its first byte.
	helloTimeout = 5 * time.Second
	acceptPause  = 50 * time.Millisecond
)

func (n *Node) listenLocked() error {
	options := net.ListenConfig{KeepAliveConfig: n.keepAlive(), Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, deferAcceptSeconds) // only a saving
		})
	}}
	options.SetMultipathTCP(false)
	for i, address := range n.config.Addresses[:min(len(n.config.Addresses), maxTargets)] {
		listener, err := netif.ListenInRange(n.config.Ports, address, func(at netip.AddrPort) (net.Listener, error) {
			return options.Listen(context.Background(), "tcp", at.String())
		})
		if err != nil && i == 0 {
			return err
		}
		if err != nil {
			n.config.Log.Infof("the control channel has no standby on %v: %v", address, err)
			continue
		}
		tcp, _ := listener.(*net.TCPListener)
		n.listeners = append(n.listeners, tcp)
		reserve := newSpare()
		n.config.Guard.Go(func() { n.accept(tcp, reserve) })
	}
	return nil
}

// spare is a descriptor kept back, so that a process that has run out can
// still take a connection and tell its peer why it fails.
type spare int

func newSpare() spare {
	fd, _ := unix.Eventfd(0, unix.EFD_CLOEXEC) // -1 if there is none to keep
	return spare(fd)
}

func (s *spare) release() (held bool) {
	if held = *s >= 0; held {
		_ = unix.Close(int(*s)) // an eventfd holds nothing
		*s = -1
	}
	return held
}

func (n *Node) accept(listener *net.TCPListener, reserve spare) {
	defer reserve.release()
	sys.CloseOnFork(listener)
	for {
		conn, err := listener.AcceptTCP()
		switch {
		case err == nil:
			sys.CloseOnFork(conn)
			n.config.Guard.Go(func() { n.serve(conn) })
			if reserve < 0 {
				reserve = newSpare()
			}
		case errors.Is(err, net.ErrClosed):
			return
		case fault.OutOfDescriptors(err) && reserve.release():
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
	if socket, err := listener.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { // a closed listener has no caller
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waiting = ready > 0
		})
	}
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
	if err != nil || subtle.ConstantTimeCompare(hello.Secret[:], n.secret[:]) != 1 {
		return false
	}
	_ = conn.SetDeadline(time.Time{})
	incompatible := wire.Compatible(n.config.Identity, hello.Identity)
	if incompatible != nil {
		n.host.Refuse(hello.Listener, incompatible)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	key := sessionKey{id: hello.Session}
	s := n.sessions[key]
	if n.closed || s == nil && hello.Resumes {
		return false
	}
	// A new socket has room for this, so the write does not wait.
	_, err = conn.Write(wire.AppendFrame([]byte(wire.Magic), &wire.Hello{Identity: n.config.Identity, Addresses: n.addressesLocked()}))
	if err != nil || incompatible != nil {
		return false
	}
	if s == nil {
		s = n.newSessionLocked(key, wire.Peer{Host: hello.Host, Address: addressOf(conn.RemoteAddr()).Addr()})
		s.firstListener = hello.Listener
	}
	return s.attachLocked(conn, nil)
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
