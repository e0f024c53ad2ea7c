// Package poll drives the back ends' completion queues.
//
// Whoever holds a lane's lock polls the lane, hands each event to its
// connection, and lets the scheduled connections post. That is one of NCCL's
// threads (caller.go) or the lane's own (thread.go). A lane whose queue fails is
// closed by its own thread, and the next user opens a new one (rail.go).
package poll

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
)

const eventBatch = 32

// Lane is the engine's side of a transport.Lane.
type Lane struct {
	rail    *Rail
	threads *Threads
	backend transport.Lane
	number  int
	// offloads is the rail's. Such a lane has no worker.
	offloads bool

	mu      sync.Mutex
	conns   map[transport.PathID]*Conn
	lastID  transport.PathID
	events  [eventBatch]transport.Event
	pumping []*Conn
	failure atomic.Error // written under mu

	// commands counts the calls into the back end that have released mu. Each signals settled.
	commands   int
	settled    sync.Cond
	sharesLock bool

	// ready lists the connections with something to post. Any thread adds to it.
	ready struct {
		sys.SpinMutex
		conns []*Conn
		any   atomic.Bool
	}

	// waking keeps the back end open during a Wake, which does not take mu.
	waking sync.RWMutex
	closed atomic.Bool

	asleep, posting atomic.Bool
	// attended says that a caller is about to post what is scheduled, so the thread may sleep on.
	attended atomic.Bool
	workedAt atomic.Duration // the uptime at its worker's last heartbeat
	// Callers set these, and the lane's own thread clears them.
	polled, posted atomic.Bool
}

// Lock gives the caller the lane's back end and those of its connections.
func (l *Lane) Lock() { l.mu.Lock() }

// TryLock is Lock, unless another thread has the lane.
func (l *Lane) TryLock() bool { return l.mu.TryLock() }

// Unlock undoes Lock.
func (l *Lane) Unlock() { l.mu.Unlock() }

// HasWorker reports whether the lane's thread polls beside NCCL's.
func (l *Lane) HasWorker() bool { return l.number > CallerLane }

// IsPosting reports whether the lane's worker is busy sending.
func (l *Lane) IsPosting() bool { return l.HasWorker() && (l.ready.any.Load() || l.posting.Load()) }

// Err returns why the back end must not be entered. Nil holds until Unlock.
func (l *Lane) Err() error {
	if l.threads.halted.Load() {
		return ErrHalted
	}
	return l.failure.Load()
}

// stepLocked polls once, and posts what is ready before and after. It reports
// whether anything moved.
func (l *Lane) stepLocked() bool {
	if l.Err() != nil {
		return false
	}
	posted := l.PumpLocked()
	count, err := l.backend.Poll(l.events[:])
	if count > 0 && l.offloads && l.asleep.Load() {
		l.asleep.Store(false) // the queue was armed, so these events have woken the thread
	}
	var c *Conn
	for i := range l.events[:count] {
		event := &l.events[i]
		if c == nil || c.id != event.Path { // events come in runs
			c = l.conns[event.Path]
		}
		// The send of a piece that lands during the fence may be done.
		if c != nil && (!c.closed || c.closing && event.Kind == transport.Landed) {
			c.handler.HandleEvent(event)
		}
	}
	if err != nil {
		l.failLocked(err)
		return true
	}
	return l.PumpLocked() || posted || count > 0
}

// PumpLocked lets the scheduled connections post, and reports whether any did.
func (l *Lane) PumpLocked() (moved bool) {
	if !l.ready.any.Load() {
		return false
	}
	if l.HasWorker() {
		l.posting.Store(true)
		defer l.posting.Store(false)
	}
	l.ready.Lock()
	l.pumping, l.ready.conns = l.ready.conns, l.pumping[:0]
	l.ready.any.Store(false)
	l.ready.Unlock()
	for _, c := range l.pumping {
		c.scheduled.Store(false)
		moved = !c.closed && c.handler.Pump() || moved
	}
	clear(l.pumping)
	return moved
}

func (l *Lane) schedule(c *Conn) {
	l.ready.Lock()
	l.ready.conns = append(l.ready.conns, c)
	l.ready.any.Store(true)
	l.ready.Unlock()
	l.wakeUnlessAttended()
}

func (l *Lane) wakeUnlessAttended() {
	if l.asleep.Load() && !l.attended.Load() && l.asleep.Swap(false) {
		l.wake()
	}
}

func (l *Lane) wake() {
	l.waking.RLock()
	defer l.waking.RUnlock()
	if !l.closed.Load() {
		l.backend.Wake()
	}
}

// failLocked takes every connection down. Closing them can be slow, so that is
// left to the lane's own thread.
func (l *Lane) failLocked(cause error) {
	if l.failure.Load() != nil {
		return
	}
	cause = fmt.Errorf("the completion queue of %s failed: %w", l.rail.name, cause)
	l.failure.Store(cause)
	for _, c := range l.connsLocked() {
		if !c.closed {
			c.handler.HandleEvent(&transport.Event{Kind: transport.Down, Err: cause})
		}
	}
	l.wake()
}

// connsLocked is in a fixed order, so that a simulation replays.
func (l *Lane) connsLocked() (conns []*Conn) {
	for _, id := range slices.Sorted(maps.Keys(l.conns)) {
		conns = append(conns, l.conns[id])
	}
	return conns
}

// closeLocked goes on after a step that panics, as each is a fence for something.
func (l *Lane) closeLocked() error {
	l.awaitCommandsLocked()
	l.waking.Lock()
	wasClosed := l.closed.Swap(true)
	l.waking.Unlock()
	if wasClosed {
		return nil
	}
	var errs []error
	for _, c := range l.connsLocked() {
		errs = append(errs, fault.Catch(c.CloseLocked))
	}
	l.commandLocked(func() { errs = append(errs, fault.Catch(l.backend.Close)) })
	return errors.Join(errs...)
}
