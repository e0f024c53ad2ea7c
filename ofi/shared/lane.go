package shared

import (
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/ofi/libfabric"
)

const (
	pollsPerHealthCheck = 4096

	// These providers move only when polled, and few have a wait object that works.
	// So the lane's thread naps: briefly while there is traffic, then for longer.
	shortNap, longNap = time.Millisecond, 10 * time.Millisecond
	shortNaps         = 200
	// lingerNaps serves peers that are still closing their ends of the last paths.
	lingerNaps = shortNaps + 500
)

// lane is a domain and its one endpoint.
type lane struct {
	rail   *rail
	domain *libfabric.SharedDomain
	ep     *libfabric.SharedEndpoint
	secret secret
	broken error

	paths      map[alias]*path
	loops      map[*path]struct{}
	lastSerial serial
	readWorked bool // a flush has reached GPU memory

	operations  operations
	slots       slots
	outbox      []*operation // waiting for room in the provider
	listening   int
	completions [32]libfabric.Completion
	untilCheck  int

	// news waits for Poll from told on. A fence makes progress between polls.
	news []news
	told int
	lent []*slot // hold the messages that the last Poll returned

	sleeper         *sys.Sleeper
	naps            atomic.Int32 // since anything happened
	inUse, queueing atomic.Bool
}

type news struct {
	event transport.Event
	slot  *slot
}

func (l *lane) open() (err error) {
	const noDescriptor = -1
	if l.sleeper, err = sys.NewSleeper(noDescriptor); err != nil {
		return err
	}
	if err := l.operations.init(); err != nil {
		return err
	}
	if l.domain, err = libfabric.OpenSharedDomain(l.rail.info); err != nil {
		return err
	}
	return l.rail.openEndpoint(l)
}

func (l *lane) Poll(events []transport.Event) (count int, err error) {
	for _, s := range l.lent {
		l.slots.put(s)
	}
	l.lent = l.lent[:0]
	if l.told == len(l.news) {
		l.news, l.told = l.news[:0], 0
		l.progress()
		l.checkHealth()
	}
	for ; count < len(events) && l.told < len(l.news); count, l.told = count+1, l.told+1 {
		n := &l.news[l.told]
		if events[count] = n.event; n.slot != nil {
			l.lent = append(l.lent, n.slot)
		}
	}
	return count, l.broken
}

// progress reads the completion queue once, and turns what it finds into news.
func (l *lane) progress() (moved bool) {
	if l.broken != nil {
		return false
	}
	if l.broken = l.listen(); l.broken != nil {
		return false
	}
	read, failure, err := l.ep.Poll(l.completions[:])
	if l.broken = err; failure != nil {
		l.failed(failure)
	}
	for i := range read {
		l.completed(&l.completions[i])
	}
	l.retryOutbox()
	if moved = read > 0 || failure != nil; moved {
		l.stir()
	}
	return moved
}

func (l *lane) checkHealth() {
	if l.untilCheck--; l.untilCheck > 0 || l.broken != nil {
		return
	}
	l.untilCheck = pollsPerHealthCheck
	if err := l.ep.Health(); err != nil {
		_ = l.replaceEndpoint("the provider reported: "+err.Error(), nil) // Poll reports a failure, as broken
	}
}

func (l *lane) stir() {
	if l.naps.Load() != 0 {
		l.naps.Store(0)
	}
}

func (l *lane) Arm() error {
	l.untilCheck = 0
	return nil
}

func (l *lane) Wait(timeout time.Duration) error {
	nap := longNap
	switch naps := l.naps.Load(); {
	case naps < shortNaps:
		nap = shortNap
	case naps >= lingerNaps && !l.inUse.Load() && !l.queueing.Load():
		return l.sleeper.Sleep(timeout)
	}
	if l.naps.Load() < lingerNaps {
		l.naps.Inc()
	}
	if timeout != transport.Forever {
		nap = min(nap, timeout)
	}
	return l.sleeper.Sleep(nap)
}

func (l *lane) Wake() { l.sleeper.Wake() }

func (l *lane) Close() error {
	l.readBacklog()
	l.rail.mu.Lock()
	defer l.rail.mu.Unlock()
	return l.rail.closeLane(l)
}
