package tcp

// How a connection is started. It takes output at once, and sends that when it has been made.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/tcp/internal/sock"
)

// noSocket is the descriptor of a connection whose ways are still being tried.
const noSocket sock.FD = -1

// race is the trial of several ways to a peer.
type race struct {
	began  time.Time
	cancel context.CancelFunc
}

// dial starts a connection for the first of its paths.
func (l *lane) dial(p *path) (*conn, error) {
	ways := p.nic.Ways(p.peerPorts)
	if len(ways) > 1 {
		return l.dialAll(p, ways), nil
	}
	way := ways[0]
	fd, err := newSocket(way.From)
	if err != nil {
		return nil, err
	}
	l.rail.configure(fd, p)
	p.nic.Prepare(int(fd), way)
	if err = unix.Bind(int(fd), sockaddr(p.nic, netip.AddrPortFrom(way.From, 0))); err == nil {
		err = unix.Connect(int(fd), sockaddr(p.nic, way.To))
	}
	// Until it is connected the socket has no room, and a failure shows at the next read or write.
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return nil, errors.Join(fmt.Errorf("connect from %v: %w", way.From, err), unix.Close(int(fd)))
	}
	return l.add(fd)
}

// dialAll returns a connection whose socket comes later, as an arrival.
func (l *lane) dialAll(p *path, ways []netif.Way) *conn {
	ctx, cancel := context.WithCancel(context.Background())
	c, r := &conn{lane: l, fd: noSocket, race: &race{time.Now(), cancel}}, l.rail
	r.guard.Go(func() {
		a := arrival{dialed: c, path: p}
		winner, err := p.nic.Dial(ctx, r.guard, ways)
		if err == nil {
			a.fd, err = leavePoller(winner)
		}
		a.err = fault.Explain(err)
		r.listener.deliverUnlessDone(ctx, l, a)
	})
	return c
}

// leavePoller takes a socket out of Go's poller, which would wake a thread for each packet.
func leavePoller(socket *net.TCPConn) (sock.FD, error) {
	defer socket.Close()
	raw, _ := socket.SyscallConn() // it is open
	var fd int
	var err error
	_ = raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err != nil {
		return noSocket, fmt.Errorf("open a socket: %w", err)
	}
	sys.CloseFDOnFork(fd)
	return sock.FD(fd), nil
}

// finishRace gives a connection what came of its ways.
func (c *conn) finishRace(a arrival) {
	if c.closed {
		a.discard()
		return
	}
	err := a.err
	if err == nil {
		c.lane.rail.configure(a.fd, a.path)
		err = c.lane.watch(c, a.fd)
	}
	if err != nil {
		c.ended = true
		c.fail(err)
		return
	}
	c.flush()
}
