package control

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

// keepAlive has the kernel probe an idle connection, which shows a silent link.
// The peer's kernel answers, so a process that is only stopped is never taken
// for dead. The kernel must not give up before the session does.
func (n *Node) keepAlive() net.KeepAliveConfig {
	const mostProbes = 120
	return net.KeepAliveConfig{
		Enable: true, Idle: time.Second, Count: mostProbes,
		Interval: time.Second + (2 * n.config.OutageTimeout / mostProbes).Truncate(time.Second),
	}
}

// errGone marks the failures which show that the host is there and the process is not.
var errGone = errors.New("has exited or was killed")

// dial connects to a process and exchanges hellos.
func (n *Node) dial(to netip.AddrPort, hello wire.Hello, timeout time.Duration) (*net.TCPConn, *wire.Hello, error) {
	conn, err := n.connect(to, timeout)
	if err != nil {
		return nil, nil, err
	}
	// A hello always fits the peer's window, so this limit spares a stopped one.
	limitSilence(conn, timeout)
	reply, err := n.greet(conn, hello)
	limitSilence(conn, 0)
	if err != nil {
		_ = conn.Close() // the greeting's error is the one that matters
		return nil, nil, err
	}
	return conn, reply, nil
}

func (n *Node) helloFor(handle wire.Handle) wire.Hello {
	return wire.Hello{Identity: n.config.Identity, Secret: handle.Secret, Listener: handle.Listener, Session: sys.RandomUint64()}
}

// announceVersion greets a peer that cannot be served, so that it reports the same
// cause instead of waiting.
func (n *Node) announceVersion(handle wire.Handle) {
	if conn, _, err := n.dial(handle.Control, n.helloFor(handle), n.config.DialTimeout); err == nil {
		_ = conn.Close() // nothing was to be sent
	}
}

func (n *Node) connect(to netip.AddrPort, timeout time.Duration) (*net.TCPConn, error) {
	if to.Addr().Is6() && to.Addr().IsLinkLocalUnicast() {
		to = netip.AddrPortFrom(to.Addr().WithZone(n.config.Addresses[0].Zone()), to.Port())
	}
	dialer := net.Dialer{Timeout: timeout, KeepAliveConfig: n.keepAlive()}
	conn, err := dialer.Dial("tcp", to.String())
	switch {
	case err == nil:
		tcp, _ := conn.(*net.TCPConn)
		sys.CloseOnFork(tcp)
		return tcp, nil
	case fault.OutOfDescriptors(err):
		return nil, fault.Explain(err)
	case errors.Is(err, unix.ECONNREFUSED):
		return nil, fault.Remote.Errorf("the peer's control port %v refuses connections: its process %w, "+
			"or a firewall rejects the port (see NCCL_WEFT_PORT_RANGE)", to, errGone)
	default:
		return nil, fault.Remote.Errorf("never reached the peer's control port %v: %w. "+
			"Check NCCL_SOCKET_IFNAME on both hosts; behind a firewall, open a range of ports and name it in NCCL_WEFT_PORT_RANGE", to, err)
	}
}

// greet has no deadline: a peer whose kernel took the connection is at worst
// stopped.
func (n *Node) greet(conn *net.TCPConn, hello wire.Hello) (*wire.Hello, error) {
	_, err := conn.Write(wire.AppendFrame([]byte(wire.Magic), &hello))
	var reply *wire.Hello
	if err == nil {
		reply, err = readHello(conn)
	}
	switch {
	case err == nil:
		return reply, wire.Compatible(n.config.Identity, reply.Identity)
	case errors.As(err, new(unix.Errno)):
		// Even a reset may be the network's. If the process is gone, the next dial is refused.
		return nil, fault.Remote.Errorf("the control connection to %v was lost as it began: %w", conn.RemoteAddr(), err)
	}
	return nil, fault.Remote.Errorf("the process at %v did not accept this handle (%w): the one that made it %w", conn.RemoteAddr(), err, errGone)
}

// limitSilence has the kernel give up when the peer's is silent for this long.
// Zero lifts the limit.
func limitSilence(conn *net.TCPConn, limit time.Duration) {
	if socket, err := conn.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { // a closed connection needs none
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
		})
	}
}
