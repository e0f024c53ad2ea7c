package endpoint

// A comm ends in three steps, whatever the reason:
//
//  1. Each end sends Close once, after whatever the other may still lack.
//  2. It is sealed: no event touches a buffer any more. What a NIC has placed still counts.
//  3. It is finished: its paths are fenced, and what is unfinished fails.
//
// A broken path alone seals nothing. It may only mean that the peer has closed
// in good order, so this end sends Close and lets the answer decide.

import (
	"cmp"
	"errors"
	"time"

	"weft/endpoint/internal/mr"
	"weft/internal/fault"
	"weft/internal/wire"
)

// lossGrace lets data that a dead peer had sent be read before its comms fail.
const lossGrace = 200 * time.Millisecond

var errClosed = errors.New("the connection is closed")

// state is where a comm is in its life. It only rises, and may skip steps.
type state uint8

const (
	open     state = iota
	closing        // it has sent Close, and waits for the peer's
	draining       // the peer's process is lost; what it had sent is still read
	closed         // sealed; idle paths stay open until the peer has answered
	fencing        // sealed; its paths are being closed, or will be at the next timer
	finished
)

// life is a comm's state, and why it has come to that.
type life struct {
	state state
	// localErr is why this end sent Close, if the peer knows no better.
	localErr error
	// closeErr is what requests will fail with.
	closeErr error
	// failedHere says that this end found a fault, and so trusts no more events.
	failedHere bool
	peerClose  *wire.Close
	// peerLacks says that this end's Close held something that the peer needs.
	peerLacks bool
	drained   time.Duration
}

func (l *life) isOpen() bool { return l.state == open }

func (l *life) isSealed() bool { return l.state >= closed }

// advance keeps the first cause that it is given.
func (l *life) advance(to state, cause error) {
	l.state, l.closeErr = max(l.state, to), cmp.Or(l.closeErr, cause)
}

// age reports whether it is time to finish.
func (l *life) age(elapsed time.Duration) bool {
	if l.state == draining {
		l.drained += elapsed
	}
	return l.state == fencing || l.state == draining && l.drained >= lossGrace
}

// sendCloseLocked does nothing if the comm is past that. The cause is nil for a close in good order.
func (c *comm) sendCloseLocked(cause error) {
	if !c.life.isOpen() || c.conversation == nil {
		return
	}
	message := &wire.Close{}
	if cause != nil {
		message.Fault = &wire.Fault{Kind: fault.KindOf(cause), Cause: cause.Error()}
	}
	c.life.state, c.life.peerLacks = closing, c.role.closeLocked(message)
	c.conversation.Send(wire.Message{Close: message})
}

// failLocked ends the comm for a cause that this end is sure of. It leaves finish
// to the timer, as that takes the lanes' locks.
func (c *comm) failLocked(cause error) {
	if !c.life.isSealed() {
		c.sendCloseLocked(cause)
		c.life.state, c.life.closeErr, c.life.failedHere = fencing, cause, true
		c.armLocked(fast)
	}
}

// askToCloseLocked ends the comm once the peer has answered.
func (c *comm) askToCloseLocked(cause error) {
	if c.life.isOpen() {
		c.life.localErr = cause
		c.sendCloseLocked(cause)
	}
}

func (c *comm) handleClose(message *wire.Close) {
	c.locked(func() {
		c.life.peerClose = message
		cause := fault.Remote.Errorf("%w before this transfer was done", ErrPeerClosed)
		if f := message.Fault; f != nil {
			c.sendCloseLocked(fault.Remote.Errorf("%s", f.Cause))
			kind := fault.Remote
			if f.Kind == fault.Usage {
				kind = fault.Usage
			}
			if cause = peerReports(kind, f.Cause); f.Kind == fault.Remote {
				cause = cmp.Or(c.life.localErr, cause)
			}
		}
		c.sendCloseLocked(nil)
		c.life.advance(fencing, cause)
	})
	c.finish()
	c.unregister()
}

// HandleLoss implements control.Handler.
func (c *comm) HandleLoss(cause error) {
	c.locked(func() {
		if c.life.advance(draining, cause); c.life.isSealed() || len(c.paths) == 0 {
			c.life.advance(fencing, cause)
		}
		c.armLocked(fast)
	})
	c.unregister()
}

// unregister ends the conversation, and the engine's care for the comm.
func (c *comm) unregister() {
	c.locked(func() {
		if c.conversation != nil {
			c.conversation.End()
		}
	})
	c.flushCounters()
	if c.engine.comms.remove(c) {
		close(c.unregistered)
	}
}

// finish fences every path and fails what is unfinished. The caller holds no
// lock. It may be called again, and returns only when the fence stands.
func (c *comm) finish() {
	c.locked(func() { c.life.advance(fencing, nil) })
	c.flushCounters()
	c.warn(c.closePaths())
	c.locked(func() {
		if c.life.state != finished {
			c.life.advance(finished, nil)
			failure := c.describe(cmp.Or(c.role.finishLocked(), c.life.closeErr))
			failure.Peer = c.counters.peer
			c.failure.Store(failure)
			c.lanes.Change()
		}
	})
}

// closeLocal closes the comm from this end, and reports whether the peer still
// lacks something. Idle paths stay open until the peer has answered: closing a
// socket can discard what it has not yet sent.
func (c *comm) closeLocal() (peerLacks bool) {
	var busy bool
	c.locked(func() {
		busy = c.role.usesLocked(nil) || !c.connected.Load()
		if c.sendCloseLocked(nil); c.life.state == draining {
			c.life.advance(fencing, nil) // no answer will come
		}
		c.life.advance(closed, errClosed)
		peerLacks = c.life.peerLacks
	})
	if busy {
		c.finish()
	}
	return peerLacks
}

// close is closeLocal, and ends the registrations that the caller left behind.
func (c *comm) close() (err error) {
	c.closeLocal()
	var buffers []*mr.Buffer
	c.locked(func() { buffers = c.buffers.RemoveAll() })
	for _, b := range buffers {
		err = errors.Join(err, c.device.registrations.Release(b.Registration))
	}
	return err
}
