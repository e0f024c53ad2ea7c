package control

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/wire"
)

// keepAlive finds a host that vanished within a minute. The peer's kernel
// answers the probes, so a process that is only stopped is never taken for dead.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 10}

// dial connects to the process that made handle and exchanges hellos.
func (n *Node) dial(handle wire.Handle) (*net.TCPConn, error) {
	conn, err := n.connect(handle.Control)
	if err != nil {
		return nil, err
	}
	if err := n.greet(conn, handle); err != nil {
		_ = conn.Close() // the greeting's error is the one that matters
		return nil, err
	}
	return conn, nil
}

// introduce greets a peer that cannot be served, so that it reports the same
// cause instead of waiting.
func (n *Node) introduce(handle wire.Handle) {
	if conn, err := n.dial(handle); err == nil {
		_ = conn.Close() // nothing was to be sent
	}
}

func (n *Node) connect(to netip.AddrPort) (*net.TCPConn, error) {
	if to.Addr().Is6() && to.Addr().IsLinkLocalUnicast() {
		to = netip.AddrPortFrom(to.Addr().WithZone(n.config.Address.Zone()), to.Port())
	}
	dialer := net.Dialer{Timeout: n.config.DialTimeout, KeepAliveConfig: keepAlive}
	conn, err := dialer.Dial("tcp", to.String())
	switch {
	case err == nil:
		tcp, _ := conn.(*net.TCPConn)
		return tcp, nil
	case fault.OutOfDescriptors(err):
		return nil, fault.Explain(err)
	case errors.Is(err, unix.ECONNREFUSED):
		return nil, fault.Remote.Errorf("the peer's control port %v refuses connections: its process has exited or was killed, "+
			"or a firewall rejects the port (see NCCL_WEFT_PORT_RANGE)", to)
	default:
		return nil, fault.Remote.Errorf("never reached the peer's control port %v: %w. "+
			"Check NCCL_SOCKET_IFNAME on both hosts; behind a firewall, open a range of ports and name it in NCCL_WEFT_PORT_RANGE", to, err)
	}
}

// greet has no deadline: a peer whose kernel took the connection is at worst
// stopped.
func (n *Node) greet(conn *net.TCPConn, handle wire.Handle) error {
	patience := time.AfterFunc(n.config.DialTimeout, func() {
		n.config.Log.Warnf("%s (%v) took the control connection but has not answered for %v; still waiting. Its process may be stopped",
			handle.Host, handle.Control, n.config.DialTimeout)
	})
	defer patience.Stop()
	hello := wire.Hello{Identity: n.config.Identity, Secret: handle.Secret, Listener: handle.Listener}
	if _, err := conn.Write(wire.AppendFrame([]byte(wire.Magic), &hello)); err != nil {
		return lossOf(err)
	}
	reply, err := readHello(conn)
	if err != nil {
		return fault.Remote.Errorf("the process at %v did not accept this handle (%w): the one that made it has exited or was killed",
			handle.Control, err)
	}
	return wire.Compatible(n.config.Identity, reply.Identity)
}
