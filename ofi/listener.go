package ofi

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/ofi/libfabric"
)

const (
	// A peer dials within a round trip of being answered, or not at all.
	shortestPause = 20 * time.Microsecond
	longestPause  = 5 * time.Millisecond
)

// listener takes a rail's incoming connections and passes each to the path
// whose token it shows. It is polled only while a path expects one, so neither
// stray connections nor a lack of descriptors can keep an idle process busy.
type listener struct {
	config Config
	rail   *rail

	mu      sync.Mutex
	passive *libfabric.Listener // that of the present address; set before any path can be expected
	// opened keeps those of earlier addresses too, as a lane may hold one of their requests.
	opened   map[netip.Addr]*libfabric.Listener
	expected map[sys.Secret]*path
	running  bool
	pause    time.Duration
}

func (l *listener) init(c Config, r *rail) {
	l.config, l.rail, l.expected, l.opened = c, r, map[sys.Secret]*path{}, map[netip.Addr]*libfabric.Listener{}
}

// address returns where to dial, and opens the port on first use of the interface's address.
func (l *listener) address(nic netif.Interface) (netip.AddrPort, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opened[nic.Addr] == nil {
		passive, err := netif.ListenInRange(l.config.Ports, nic.Addr, func(at netip.AddrPort) (*libfabric.Listener, error) {
			return libfabric.Listen(l.rail.info, at, nic.Index)
		})
		if err != nil {
			return netip.AddrPort{}, err
		}
		l.opened[nic.Addr] = passive
	}
	l.passive = l.opened[nic.Addr]
	return netip.AddrPortFrom(nic.Addr, l.passive.Port), nil
}

func (l *listener) expect(p *path) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expected[p.token], l.pause = p, shortestPause
	if !l.running {
		l.running = true
		l.config.Guard.Go(l.run)
	}
}

func (l *listener) forget(p *path) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.expected, p.token)
}

func (l *listener) run() {
	for {
		pause, more := l.poll()
		if !more {
			return
		}
		// Go's own sleep lasts a millisecond at least.
		sleep := unix.NsecToTimespec(int64(pause))
		_ = unix.Nanosleep(&sleep, nil) // waking early does no harm
	}
}

func (l *listener) poll() (pause time.Duration, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running = len(l.expected) > 0; !l.running {
		return 0, false
	}
	// Each read accepts only one connection, and reports nothing for a stray one.
	for range 2 * (len(l.expected) + 1) {
		event, found, err := l.passive.Events.Read()
		if err != nil {
			l.failAllLocked(err)
			return 0, true
		}
		if found && event.Request != nil {
			l.admitLocked(event.Request)
			return 0, true
		}
	}
	if l.pause = min(l.pause+l.pause/4, longestPause); l.pause == longestPause {
		// libfabric keeps a failed accept to itself.
		if err := fault.CheckDescriptors(); err != nil {
			l.failAllLocked(err)
		}
	}
	return l.pause, true
}

func (l *listener) admitLocked(request *libfabric.Request) {
	var p *path
	if len(request.Data) == len(p.token) {
		p = l.expected[sys.Secret(request.Data)]
	}
	if p == nil {
		l.passive.Reject(request)
		return
	}
	delete(l.expected, p.token)
	l.pause = shortestPause
	p.lane.deliver(arrival{path: p, passive: l.passive, request: request})
}

func (l *listener) failAllLocked(cause error) {
	for _, p := range l.expected {
		p.lane.deliver(arrival{path: p, err: cause})
	}
	clear(l.expected)
}

// halt returns once the listener has left libfabric for good.
func (l *listener) halt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.expected)
}

func (l *listener) close() (err error) {
	for _, passive := range l.opened {
		err = errors.Join(err, passive.Close())
	}
	return err
}
