package netif

// How to connect by one NIC where either end shares its subnet, and never do worse than a plain
// socket would. Several ways are tried side by side, the best with a head start.

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/sys"
)

const (
	// headStart is long beside a round trip within a subnet, and short beside a dial's limit.
	headStart = 100 * time.Millisecond
	// The best way must find its neighbour first, behind the NIC's queue. If it loses, the
	// connection stays on the wrong NIC.
	longHeadStart = 3 * headStart
)

// Ports says where a peer listens on one of its NICs.
type Ports struct {
	Plain netip.AddrPort
	// Bound, unless zero, is another port of that address, whose socket is bound to the NIC.
	Bound uint16
	// LinkLocal is on the NIC's IPv6 link-local address, if it is valid.
	LinkLocal netip.AddrPort
	Sharing   Sharing
}

// Way is one way to connect.
type Way struct {
	From netip.Addr
	To   netip.AddrPort
	// Bound says that the socket is bound to the NIC.
	Bound bool
	// Delay is how long the ways before it get, unless all of them fail sooner.
	Delay time.Duration
}

// Ways lists the ways from the interface to a peer's, the best first. There is at least one.
func (i Interface) Ways(peer Ports) []Way {
	v, address := currentView(), peer.Plain.Addr()
	plain := Way{From: i.Addr, To: peer.Plain, Bound: i.CanBind(address)}
	own := v.sharing(i)
	if own == Apart && peer.Sharing == Apart || !v.isNeighbour(i, address) {
		return []Way{plain}
	}
	var linkLocal []Way
	if from := v.linkLocal(i); from.IsValid() && IsScoped(peer.LinkLocal.Addr()) && from != peer.LinkLocal.Addr() {
		linkLocal = []Way{{From: from, To: peer.LinkLocal}}
	}
	return arrange(plain, linkLocal, own, peer)
}

func arrange(plain Way, linkLocal []Way, own Sharing, peer Ports) (ways []Way) {
	binds, ports := []bool{plain.Bound}, []netip.AddrPort{peer.Plain}
	if own != Apart {
		binds = []bool{own.prefersBinding(), !own.prefersBinding()}
	}
	if peer.Bound != 0 {
		if ports = append(ports, netip.AddrPortFrom(peer.Plain.Addr(), peer.Bound)); peer.Sharing.prefersBinding() {
			slices.Reverse(ports)
		}
	}
	// The later ones help where the kernel's choice of NIC is dead, but has its link.
	for _, to := range ports {
		for _, bound := range binds {
			ways = append(ways, Way{From: plain.From, To: to, Bound: bound})
		}
	}
	if own.hasFlux() || peer.Sharing.hasFlux() {
		ways = slices.Insert(ways, 0, linkLocal...)
	} else {
		ways = slices.Insert(ways, 1, linkLocal...)
	}
	for n := 1; n < len(ways) && n <= 1+len(linkLocal); n++ {
		ways[n].Delay = headStart
	}
	if len(ways) > 1 && IsScoped(ways[0].From) {
		ways[1].Delay = longHeadStart
	}
	return ways
}

// Dial returns the connection of the first way to succeed, or else the errors of all.
func (i Interface) Dial(ctx context.Context, guard fault.Guard, ways []Way) (*net.TCPConn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	connected, failed := make(chan *net.TCPConn), make(chan error, len(ways))
	try := func(way Way) {
		conn, err := i.dial(ctx, way)
		if err != nil {
			failed <- err
			return
		}
		select {
		case connected <- conn:
		case <-ctx.Done():
			failed <- errors.Join(ctx.Err(), conn.Close())
		}
	}
	var failures []error
	for started := 0; len(failures) < len(ways); {
		var next <-chan time.Time
		if started == len(failures) {
			next = time.After(0)
		} else if started < len(ways) {
			next = time.After(ways[started].Delay)
		}
		select {
		case <-next:
			way := ways[started]
			guard.Go(func() { try(way) })
			started++
		case conn := <-connected:
			return conn, nil
		case err := <-failed:
			failures = append(failures, err)
		}
	}
	return nil, dialError(failures)
}

// dialError shows the first cause, on one line, and unwraps to all.
type dialError []error

func (e dialError) Error() string   { return e[0].Error() }
func (e dialError) Unwrap() []error { return e }

func (i Interface) dial(ctx context.Context, way Way) (*net.TCPConn, error) {
	scoped := func(addr netip.Addr) netip.Addr {
		if IsScoped(addr) {
			return addr.WithZone(strconv.Itoa(i.Index))
		}
		return addr
	}
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			sys.CloseFDOnFork(int(fd))
			i.Prepare(int(fd), way)
		})
	}}
	return dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(scoped(way.From), 0), netip.AddrPortFrom(scoped(way.To.Addr()), way.To.Port()))
}

// Prepare sets up a socket that is about to be bound to the way's address. It works without either option.
func (i Interface) Prepare(fd int, way Way) {
	// Without this, each bind would search for a port that no other connection has.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	if way.Bound {
		_ = unix.BindToDevice(fd, i.Name) // before Linux 5.7 it takes a privilege
	}
}
