package shared

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/ofi/libfabric"
)

const (
	pollsPerHealthCheck = 4096
	slotsPerSlab        = 32

	// These providers move only when polled, and few have a wait object that works.
	// So the lane's thread sleeps between polls: briefly while there is traffic, then for longer.
	shortSleep, longSleep = time.Millisecond, 10 * time.Millisecond
	shortSleeps           = 200
	// lingerSleeps serves peers that are still closing their ends of the last paths.
	lingerSleeps = shortSleeps + 500
)

// slot holds one message. The engine's messages are copied into slots, so that a
// path can close while the provider still has some.
type slot = sys.Slot[*region]

func releaseSlot(s *slot) {
	if s != nil {
		s.Release()
	}
}

// lane is a domain and its one endpoint.
type lane struct {
	rail *rail
	// lock is the engine's. It is held in every call but those that make or close something.
	lock   sync.Locker
	domain *libfabric.SharedDomain
	ep     *libfabric.SharedEndpoint
	secret secret
	broken error
	// inService says that the engine has the lane: from OpenLane to Close.
	inService bool
	endpoints int // ever opened
	// condemned, unless nil, is why the endpoint must be replaced. A path is doing that while replacing is set.
	condemned error
	replacing bool
	// greeted is the route of a greeting under way.
	greeted atomic.String

	paths      map[shortID]*path
	loops      map[*path]struct{}
	lastSerial serial
	readWorked bool // a flush has reached GPU memory

	operations     operations
	slots          *sys.SlotPool[*region]
	discarded      *region                 // receives the pieces that nobody wants any more
	outbox         []*operation            // waiting for room in the provider
	early          map[uint64]earlyReceive // by tag
	receivesPosted int
	completions    [32]libfabric.Completion
	untilCheck     int

	// events wait for Poll from index delivered on. A fence makes progress between polls.
	events    []pendingEvent
	delivered int
	lent      []*slot // hold the messages that the last Poll returned

	sleeper            *sys.Sleeper
	sleeps             atomic.Int32 // since the last activity
	hasPaths, queueing atomic.Bool
}

// pendingEvent has a slot if it carries a message.
type pendingEvent struct {
	event transport.Event
	slot  *slot
}

// ShareLock implements transport.LockSharer, so that a fence holds up no other path.
func (l *lane) ShareLock(lock sync.Locker) { l.lock = lock }

func (l *lane) Poll(events []transport.Event) (count int, err error) {
	l.releaseLent()
	if l.delivered == len(l.events) {
		l.events, l.delivered = l.events[:0], 0
		l.progress()
		l.checkHealth()
	}
	for ; count < len(events) && l.delivered < len(l.events); count, l.delivered = count+1, l.delivered+1 {
		n := &l.events[l.delivered]
		if events[count] = n.event; n.slot != nil {
			l.lent = append(l.lent, n.slot)
		}
	}
	return count, l.broken
}

func (l *lane) releaseLent() {
	for _, s := range l.lent {
		s.Release()
	}
	l.lent = l.lent[:0]
}

// progress reads the completion queue once, and turns what it finds into events.
func (l *lane) progress() (moved bool) {
	if l.broken != nil || l.isGreeting() {
		return false
	}
	if l.broken = l.postReceives(); l.broken != nil {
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
		l.markActive()
	}
	return moved
}

func (l *lane) checkHealth() {
	if l.untilCheck--; l.untilCheck > 0 || l.broken != nil || l.isGreeting() {
		return
	}
	l.untilCheck = pollsPerHealthCheck
	if err := l.ep.Health(); err != nil {
		l.condemn("the provider reported: " + err.Error())
	}
}

func (l *lane) markActive() {
	if l.sleeps.Load() != 0 {
		l.sleeps.Store(0)
	}
}

func (l *lane) Arm() error {
	l.untilCheck = 0
	return nil
}

func (l *lane) Wait(timeout time.Duration) error {
	sleep := longSleep
	switch sleeps := l.sleeps.Load(); {
	case sleeps < shortSleeps:
		sleep = shortSleep
	case sleeps >= lingerSleeps && !l.hasPaths.Load() && !l.queueing.Load():
		return l.sleeper.Sleep(timeout)
	}
	if l.sleeps.Load() < lingerSleeps {
		l.sleeps.Inc()
	}
	if timeout != transport.Forever {
		sleep = min(sleep, timeout)
	}
	return l.sleeper.Sleep(sleep)
}

func (l *lane) Wake() { l.sleeper.Wake() }
