package ofi

import (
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

	mu       sync.Mutex
	passive  *libfabric.Listener // set once, before any path can be expected
	expected map[sys.Secret]*path
	running  bool
	pause    time.Duration
}

func (l *listener) init(c Config, r *rail) {
	l.config, l.rail, l.expected = c, r, map[sys.Secret]*path{}
}

// address returns where to dial, and opens the port on first use.
func (l *listener) address() (netip.AddrPort, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.passive == nil {
		passive, err := netif.ListenInRange(l.config.Ports, l.rail.nic.Addr, func(at netip.AddrPort) (*libfabric.Listener, error) {
			return libfabric.Listen(l.rail.info, at.Port())
		})
		if err != nil {
			return netip.AddrPort{}, err
		}
		l.passive = passive
	}
	return netip.AddrPortFrom(l.rail.nic.Addr, l.passive.Port), nil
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
	p.lane.deliver(arrival{path: p, request: request})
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

func (l *listener) close() error {
	if l.passive == nil {
		return nil
	}
	return l.passive.Close()
}
