package poll

import (
	"errors"
	"io"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
)

// Handler is the owner of a Conn.
type Handler interface {
	// HandleEvent runs with the lane locked.
	HandleEvent(event *transport.Event)
	// Pump posts what is ready, and reports whether there was anything. It follows
	// Schedule, and runs with the lane locked.
	Pump() bool
	// Abort closes the Conn of a lane that has failed. No lock is held.
	Abort()
}

// Conn is the place of a path or a flush loop on its lane.
type Conn struct {
	lane      *Lane
	id        transport.PathID
	handler   Handler
	backend   io.Closer
	scheduled atomic.Bool
	// Guarded by the lane's lock. A closed Conn is closing until its fence stands.
	closed, closing bool
}

// NewPathLocked makes one end of a path, and attaches c to it. It fills in spec.ID. Like
// CloseLocked, it may unlock the lane meanwhile.
func (l *Lane) NewPathLocked(c *Conn, handler Handler, spec transport.PathSpec) (path transport.Path, err error) {
	spec.ID = l.unusedIDLocked()
	if l.commandLocked(func() { path, err = l.backend.NewPath(spec) }); err != nil {
		return nil, err
	}
	return path, l.attachLocked(c, spec.ID, handler, path)
}

// NewLoopLocked connects the lane to itself, and attaches c to that. It may unlock the lane too.
func (l *Lane) NewLoopLocked(c *Conn, handler Handler) (loop transport.Loop, err error) {
	id := l.unusedIDLocked()
	if l.commandLocked(func() { loop, err = l.backend.(transport.Flusher).NewLoop(id) }); err != nil {
		return nil, err
	}
	return loop, l.attachLocked(c, id, handler, loop)
}

func (l *Lane) attachLocked(c *Conn, id transport.PathID, handler Handler, backend io.Closer) error {
	c.lane, c.id, c.handler, c.backend = l, id, handler, backend
	l.conns[id] = c
	if failure := l.failure.Load(); failure != nil { // while it was unlocked
		return errors.Join(failure, c.CloseLocked())
	}
	return nil
}

// unusedIDLocked goes round, so that a late event cannot reach a new connection.
func (l *Lane) unusedIDLocked() transport.PathID {
	for {
		l.lastID = (l.lastID + 1) % (1 << transport.PathIDBits)
		if l.lastID != 0 && l.conns[l.lastID] == nil {
			return l.lastID
		}
	}
}

// Lane returns the lane that c is attached to.
func (c *Conn) Lane() *Lane { return c.lane }

// Schedule has the handler's Pump called soon, by whichever thread serves the lane.
func (c *Conn) Schedule() {
	if !c.scheduled.Load() && !c.scheduled.Swap(true) {
		c.lane.schedule(c)
	}
}

// Scheduled reports whether a Pump is on its way.
func (c *Conn) Scheduled() bool { return c.scheduled.Load() }

// IsOpenLocked is false once c is closed. It is false after a halt too, which
// leaves the closing to the lane.
func (c *Conn) IsOpenLocked() bool { return !c.closed && !c.lane.threads.halted.Load() }
