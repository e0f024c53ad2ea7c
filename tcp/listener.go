package tcp

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/tcp/internal/sock"
)

const (
	// helloTimeout is what a stranger gets after deferAcceptSeconds, or after its first byte.
	helloTimeout = 5 * time.Second
	acceptPause  = 50 * time.Millisecond
)

// arrival is a socket for a lane: a bulk path's, or without a path a shared one. With
// an error it is no socket, but why the path will get none.
type arrival struct {
	path *path
	fd   sock.FD
	err  error
	// dialed is the connection that waits for it, if this end made it.
	dialed *conn
}

func (a arrival) discard() {
	if a.err == nil {
		_ = unix.Close(int(a.fd)) // nothing was to be sent
	}
}

// listener takes a rail's incoming connections, and passes on those that know its secret.
type listener struct {
	rail *rail

	mu       sync.Mutex // also guards each lane's arrivals
	ports    ports
	expected map[token]*path
	// sharing is the lane of the paths that share sockets.
	sharing *lane
}

// open returns the ports, which are opened on first use, and again for a new address.
func (l *listener) open(nic netif.Interface, own, peer netif.Sharing) (netif.Ports, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ports.open(nic, own, peer, func(file *os.File) { l.rail.guard.Go(func() { l.run(file) }) })
}

// run accepts until the file is closed. It waits in Go's poller, which the
// accepted sockets must stay out of: it would wake a thread for each packet.
func (l *listener) run(file *os.File) {
	raw, err := file.SyscallConn()
	for err == nil {
		var fd int
		var refused error
		err = raw.Read(func(listening uintptr) bool {
			// Without a free descriptor, accept fails even when no connection waits.
			if ready, failure := unix.Poll([]unix.PollFd{{Fd: int32(listening), Events: unix.POLLIN}}, 0); ready == 0 && failure == nil {
				return false
			}
			fd, _, refused = unix.Accept4(int(listening), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			return !errors.Is(refused, unix.EAGAIN)
		})
		switch {
		case err != nil:
		case refused == nil:
			sys.CloseFDOnFork(fd)
			l.rail.guard.Go(func() { l.admit(sock.FD(fd)) })
		case fault.OutOfDescriptors(refused):
			l.failExpected(fault.Explain(fmt.Errorf("accept a data connection: %w", refused)))
			fallthrough
		default:
			time.Sleep(acceptPause)
		}
	}
}

// admit drops a stranger without a word.
func (l *listener) admit(fd sock.FD) {
	a := arrival{fd: fd}
	hello, whole := readHello(fd)
	secret, bulk, ok := parseHello(&hello)
	if !whole || !ok || subtle.ConstantTimeCompare(secret[:], l.rail.secret[:]) != 1 {
		a.discard()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch p := l.expected[bulk]; {
	case bulk == 0 && l.sharing != nil:
		l.deliverLocked(l.sharing, a)
	case p != nil && p.isBulk:
		delete(l.expected, bulk)
		a.path = p
		l.deliverLocked(p.lane, a)
	default:
		a.discard()
	}
}

// readHello seldom waits, as the kernel keeps a connection until its first bytes have come.
func readHello(fd sock.FD) (hello [helloSize]byte, whole bool) {
	for have, pause, waited := 0, time.Millisecond, time.Duration(0); waited < helloTimeout; pause = min(2*pause, acceptPause) {
		count, err := fd.Read(hello[have:], nil)
		if have += count; have == helloSize || err != nil && !errors.Is(err, sock.ErrAgain) {
			return hello, err == nil
		}
		time.Sleep(pause)
		waited += pause
	}
	return hello, false
}

func (l *listener) deliverLocked(to *lane, a arrival) {
	to.arrivals = append(to.arrivals, a)
	to.anyArrivals.Store(true)
	to.Wake()
}

// deliverUnlessDone is safe against the lane's close, if that follows the end of ctx.
func (l *listener) deliverUnlessDone(ctx context.Context, to *lane, a arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		a.discard()
	} else {
		l.deliverLocked(to, a)
	}
}

func (l *listener) failExpected(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.expected {
		l.deliverLocked(p.lane, arrival{path: p, err: cause})
	}
	clear(l.expected)
}

// expect takes a path that waits for its peer to dial.
func (l *listener) expect(p *path) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expected[p.token] = p; !p.isBulk {
		l.sharing = p.lane
	}
}

func (l *listener) shareOn(to *lane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sharing = to
}

func (l *listener) forget(p *path) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.expected, p.token)
}

func (l *listener) takeArrivals(of *lane) (arrivals []arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	arrivals, of.arrivals = of.arrivals, nil
	of.anyArrivals.Store(false)
	return arrivals
}

// dropLane follows the close of the lane's paths. Nothing arrives for it afterwards.
func (l *listener) dropLane(closing *lane) []arrival {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sharing == closing {
		l.sharing = nil
	}
	return closing.arrivals
}

func (l *listener) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ports.close()
}
