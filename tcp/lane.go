package tcp

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/tcp/internal/sock"
)

// maxDirect is how many sockets are quicker to read in turn than to ask epoll about.
const maxDirect = 2

// lane is an epoll instance and its sockets.
type lane struct {
	rail    *rail
	epoll   int
	sleeper *sys.Sleeper

	paths  map[token]*path
	shared map[sharedKey]*conn // those that new paths may join
	conns  map[sock.FD]*conn
	direct []*conn // all of conns, if they are few
	active []*conn // those that can do something now
	ready  [64]unix.EpollEvent
	// armed has the next poll empty epoll, so that old events do not end a Wait.
	armed bool

	scratch [wire.MaxSmall]byte // for storeWords

	events   []transport.Event
	returned int // how many of events Poll has returned

	// arrivals are the listener's, under its mutex.
	arrivals    []arrival
	anyArrivals atomic.Bool
	// Another thread may take up the event that would have ended a Wait, and leave work behind.
	hasWork, sleeping atomic.Bool
}

func (r *rail) OpenLane() (transport.Lane, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", err)
	}
	sleeper, err := sys.NewSleeper(int32(epoll))
	if err != nil {
		return nil, errors.Join(err, unix.Close(epoll))
	}
	return &lane{rail: r, epoll: epoll, sleeper: sleeper, paths: map[token]*path{}, shared: map[sharedKey]*conn{}, conns: map[sock.FD]*conn{}}, nil
}

// add takes over a socket, even if it fails.
func (l *lane) add(fd sock.FD) (*conn, error) {
	c := &conn{lane: l}
	return c, l.watch(c, fd)
}

// watch gives a connection its socket, or else closes that.
func (l *lane) watch(c *conn, fd sock.FD) error {
	interest := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(fd)}
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, int(fd), &interest); err != nil {
		return errors.Join(fmt.Errorf("watch a socket: %w", err), unix.Close(int(fd)))
	}
	c.closing.Lock()
	c.fd = fd
	c.closing.Unlock()
	l.conns[fd], c.writable = c, true
	l.listDirect()
	return nil
}

func (l *lane) remove(c *conn) {
	// A forked child's copy of the socket would keep it in epoll.
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, int(c.fd), nil) // it is there
	delete(l.conns, c.fd)
	l.listDirect()
}

func (l *lane) listDirect() {
	if l.direct = nil; len(l.conns) <= maxDirect {
		l.direct = slices.Collect(maps.Values(l.conns))
	}
}

// stopSharing keeps new paths off a connection. Those that are on it stay.
func (l *lane) stopSharing(c *conn) {
	if l.shared[c.key] == c {
		delete(l.shared, c.key)
	}
}

func (l *lane) emit(event transport.Event) {
	l.events = append(l.events, event)
	l.notify()
}

func (l *lane) activate(c *conn) {
	if !c.active {
		c.active, l.active = true, append(l.active, c)
	}
}

func (l *lane) notify() {
	if !l.hasWork.Load() {
		if l.hasWork.Store(true); l.sleeping.Load() {
			l.sleeper.Wake()
		}
	}
}

func (l *lane) Poll(events []transport.Event) (int, error) {
	// Reading would move the messages that events not yet returned point to.
	if l.returned == 0 {
		if err := l.progress(); err != nil {
			return 0, err
		}
	}
	count := copy(events, l.events[l.returned:])
	if l.returned += count; l.returned == len(l.events) {
		l.events, l.returned = l.events[:0], 0
	}
	return count, nil
}

// progress gives one turn to each connection that can do something.
func (l *lane) progress() error {
	if l.anyArrivals.Load() {
		for _, a := range l.rail.listener.takeArrivals(l) {
			l.accept(a)
		}
	}
	if l.armed || len(l.conns) > maxDirect {
		if err := l.askEpoll(); err != nil {
			return err
		}
	} else {
		for _, c := range l.direct {
			c.readable, c.writable = true, true
			l.activate(c)
		}
	}
	still := l.active[:0]
	for _, c := range l.active {
		if c.active = c.turn(); c.active {
			still = append(still, c)
		}
	}
	clear(l.active[len(still):])
	if l.active = still; len(still) > 0 && len(l.events) == 0 {
		l.emit(transport.Event{Kind: transport.Moved})
	}
	return nil
}

func (l *lane) askEpoll() error {
	l.armed = false
	for count := len(l.ready); count == len(l.ready); {
		var err error
		if count, err = sock.Ready(l.epoll, l.ready[:]); err != nil {
			return fmt.Errorf("epoll_wait: %w", err)
		}
		for _, event := range l.ready[:count] {
			c := l.conns[sock.FD(event.Fd)]
			hungUp := event.Events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0
			c.hungUp = c.hungUp || hungUp
			c.readable = c.readable || hungUp || event.Events&unix.EPOLLIN != 0
			c.writable = c.writable || hungUp || event.Events&unix.EPOLLOUT != 0
			l.activate(c)
		}
	}
	return nil
}

func (l *lane) accept(a arrival) {
	p := a.path
	switch gone := p != nil && (l.paths[p.token] != p || p.conn != nil); {
	case a.dialed != nil:
		a.dialed.finishRace(a)
	case a.err != nil && !gone:
		p.down(a.err)
	case gone:
		a.discard()
	default:
		if c, err := l.add(a.fd); p != nil && err != nil {
			p.down(err)
		} else if p != nil {
			p.attach(c)
		} else if err == nil {
			setKeepAlive(c.fd, true) // until a path joins it
		}
	}
}

func (l *lane) Arm() error {
	l.armed = true
	l.hasWork.Store(false)
	return nil
}

func (l *lane) Wait(timeout time.Duration) error {
	l.sleeping.Store(true)
	defer l.sleeping.Store(false)
	if l.hasWork.Load() {
		return nil
	}
	return l.sleeper.Sleep(timeout)
}

func (l *lane) Wake() { l.sleeper.Wake() }

func (l *lane) Close() (err error) {
	for _, a := range l.rail.listener.dropLane(l) {
		a.discard()
	}
	for _, c := range l.conns {
		err = errors.Join(err, c.close())
	}
	return errors.Join(err, l.sleeper.Close(), unix.Close(l.epoll))
}
