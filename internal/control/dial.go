package control

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/netif"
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

// ErrGone marks the failures which show that the host is there and the process is not.
var ErrGone = errors.New("has exited or was killed")

// maxSegment holds for both directions. It fits IPv6's least MTU, so the channel still works where large packets vanish.
const maxSegment = 1200

func (n *Node) connect(ctx context.Context, by route, limit time.Duration) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: limit, KeepAliveConfig: n.keepAlive(), Control: func(_, _ string, socket syscall.RawConn) error {
		_ = socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, maxSegment)
			// A port that is chosen only with the peer's address can serve many peers.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
		})
		if by.from.IsValid() && by.bound {
			return bindToNIC(socket, by.nic)
		}
		return nil
	}}
	if by.from.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(by.from, 0))
		if !by.bound && !netif.IsScoped(by.from) && netif.EgressOf(by.nic, by.from, by.to.Addr()) != (netif.Egress{}) {
			return nil, fault.Remote.Errorf("%v: no routing rule leads there by %s", by.to, by.nic)
		}
	}
	conn, err := dialer.DialContext(ctx, "tcp", by.to.String())
	if err != nil {
		return nil, n.explain(by.to, err)
	}
	tcp, _ := conn.(*net.TCPConn)
	sys.CloseOnFork(tcp)
	return tcp, nil
}

// explain names the cause of a failed dial, as far as the kernel's tables show it.
func (n *Node) explain(to netip.AddrPort, err error) error {
	n.mu.Lock()
	here := n.layout
	n.mu.Unlock()
	if dialing, ok := errors.AsType[*net.OpError](err); ok {
		err = dialing.Err // without the addresses
	}
	const cure = "open a range of ports and name it in NCCL_WEFT_PORT_RANGE"
	switch refused := errors.Is(err, unix.ECONNREFUSED); {
	case fault.OutOfDescriptors(err):
		return fault.Explain(err)
	case refused && here.holds(to.Addr()):
		return fault.Remote.Errorf("the peer's control port %v refuses connections: its process %w", to, ErrGone)
	case refused:
		return fault.Remote.Errorf("the peer's control port %v refuses connections: its process %w. "+
			"If it still runs, a firewall rejects the port: %s", to, ErrGone, cure)
	case errors.Is(err, unix.ENETUNREACH):
		return fault.Remote.Errorf("%v: this host has no route there", to)
	case !errors.Is(err, unix.EHOSTUNREACH) && !errors.Is(err, unix.EACCES) && !os.IsTimeout(err):
		return fault.Remote.Errorf("%v: %w", to, err)
	case !here.isNeighbour(to.Addr()):
		return fault.Remote.Errorf("%v: it is on none of this host's subnets, and the gateway does not get through (%w)", to, err)
	case !netif.Resolved(to.Addr()):
		return fault.Remote.Errorf("%v: no host on the link answers to that address, so check the cabling", to)
	}
	return fault.Remote.Errorf("%v: the host is there but the port does not answer (%w), so a firewall may block it: %s", to, err, cure)
}

// greet exchanges hellos, and closes the connection if that fails. It has no deadline: a
// peer whose kernel took the connection is at worst stopped.
func (n *Node) greet(ctx context.Context, conn *net.TCPConn, hello wire.Hello) (*wire.Hello, error) {
	// A hello always fits the peer's window, so this limit on its kernel's silence spares a stopped one.
	setOption(conn, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int((n.config.DialTimeout + n.config.SilenceTimeout).Milliseconds()))
	keep := context.AfterFunc(ctx, func() { abort(conn) })
	_, err := conn.Write(wire.AppendFrame([]byte(wire.Magic), &hello))
	var reply *wire.Hello
	if err == nil {
		reply, err = readHello(conn)
	}
	switch {
	case !keep():
		return nil, ctx.Err()
	case err == nil:
		err = wire.Compatible(n.config.Identity, reply.Identity)
	case errors.As(err, new(unix.Errno)):
		// Even a reset may be the network's. If the process is gone, the next dial is refused.
		err = fault.Remote.Errorf("%v: the connection was lost as it began: %w", conn.RemoteAddr(), err)
	default:
		err = fault.Remote.Errorf("the process at %v did not accept this handle (%w): the one that made it %w", conn.RemoteAddr(), err, ErrGone)
	}
	if err != nil {
		abort(conn)
		return nil, err
	}
	setOption(conn, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 0)
	return reply, nil
}
