package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
)

const eventBatch = 32

// lane is the engine's side of a Lane. Whoever holds its mutex polls it, hands
// the events to their comms, and posts what their paths have ready.
type lane struct {
	rail    *rail
	backend transport.Lane
	worker  bool

	mu       sync.Mutex
	paths    map[transport.PathID]*path
	loops    map[transport.PathID]*loop
	lastID   transport.PathID
	events   [eventBatch]transport.Event
	pumping  []*path
	flushing []*loop // those with reads to post
	broken   error

	// ready lists paths with something to post. Any thread adds to it.
	ready struct {
		sys.SpinMutex
		paths []*path
		any   atomic.Bool
	}

	asleep, posting atomic.Bool
	workedAt        atomic.Duration // the uptime at its worker's last heartbeat
	// Callers set these, and the lane's own thread clears them.
	polled, posted atomic.Bool
}

func newLane(r *rail, backend transport.Lane, worker bool) *lane {
	return &lane{rail: r, backend: backend, worker: worker, paths: map[transport.PathID]*path{}, loops: map[transport.PathID]*loop{}}
}

// usable tells the holder of the mutex whether it may enter the back end.
func (l *lane) usable() bool { return l.broken == nil && !l.rail.engine.halted.Load() }

func (l *lane) whyUnusable() error { return cmp.Or(l.broken, errHalted) }

// step polls once, and posts what is ready before and after. It reports whether anything moved.
func (l *lane) step() bool {
	if !l.usable() {
		return false
	}
	posted := l.pump()
	count, err := l.backend.Poll(l.events[:])
	for i := range l.events[:count] {
		event := &l.events[i]
		if p := l.paths[event.Path]; p != nil {
			p.handle(event)
		} else if o := l.loops[event.Path]; o != nil {
			o.handle(event)
		}
	}
	if err != nil {
		l.breakDown(err)
		return false
	}
	if len(l.flushing) > 0 {
		l.pumpLoops()
	}
	return l.pump() || posted || count > 0
}

func (l *lane) pump() (moved bool) {
	if !l.ready.any.Load() {
		return false
	}
	if l.worker {
		l.posting.Store(true)
		defer l.posting.Store(false)
	}
	l.ready.Lock()
	l.pumping, l.ready.paths = l.ready.paths, l.pumping[:0]
	l.ready.any.Store(false)
	l.ready.Unlock()
	for _, p := range l.pumping {
		p.scheduled.Store(false)
		moved = p.pump() || moved
	}
	clear(l.pumping)
	return moved
}

// isPosting reports whether a worker has its hands full with sending.
func (l *lane) isPosting() bool { return l.worker && (l.ready.any.Load() || l.posting.Load()) }

// schedule has p pumped soon, by whichever thread serves the lane.
func (l *lane) schedule(p *path) {
	if p.scheduled.Swap(true) {
		return
	}
	l.ready.Lock()
	l.ready.paths = append(l.ready.paths, p)
	l.ready.any.Store(true)
	l.ready.Unlock()
	l.rouse()
}

func (l *lane) rouse() {
	if l.asleep.Load() && l.asleep.Swap(false) {
		l.backend.Wake()
	}
}

// unusedID goes round, so that a late event cannot reach a new path.
func (l *lane) unusedID() transport.PathID {
	for {
		l.lastID = (l.lastID + 1) % (1 << transport.PathIDBits)
		if l.lastID != 0 && l.paths[l.lastID] == nil && l.loops[l.lastID] == nil {
			return l.lastID
		}
	}
}

// breakDown takes a lane that can no longer be polled out of use.
func (l *lane) breakDown(cause error) {
	l.broken = fmt.Errorf("the completion queue of %s failed: %w", l.rail.info.Name, cause)
	for _, p := range l.paths {
		p.handle(&transport.Event{Kind: transport.Down, Err: l.broken})
	}
	for _, o := range l.loops {
		o.handle(&transport.Event{Kind: transport.Down, Err: l.broken})
	}
}

// halt returns once no caller is inside the back end.
func (l *lane) halt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backend.Wake()
}

func (l *lane) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, p := range l.paths {
		errs = append(errs, fault.Catch(p.backend.Close))
	}
	for _, o := range l.loops {
		errs = append(errs, fault.Catch(o.backend.Close))
	}
	clear(l.paths)
	clear(l.loops)
	return errors.Join(append(errs, fault.Catch(l.backend.Close))...)
}
