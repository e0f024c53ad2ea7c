package endpoint

// A comm ends in three steps, whatever the reason:
//
//  1. Each end says Close once, after whatever the other may still lack.
//  2. It is sealed: no event touches a buffer any more.
//  3. It is finished: its paths are fenced, and what is unfinished fails.
//
// A broken path alone seals nothing. It may only mean that the peer has closed
// in good order, so this end says Close and lets the answer decide.

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

// lossGrace lets data that a dead peer had sent be read before its comms fail.
const lossGrace = 200 * time.Millisecond

var (
	errAborted = errors.New("the connection was aborted: memory was deregistered while a request used it")
	errClosed  = errors.New("the connection is closed")
)

type ending struct {
	saidClose bool
	owed      bool // the farewell held something that the peer lacked
	peerClose *wire.Close
	isParted  bool

	suspicion error // why this end said Close, if the peer knows no better
	verdict   error // what requests will fail with
	sealed    bool

	// finishIn counts down while finishing is set.
	finishing bool
	finishIn  time.Duration
}

func (c *comm) sayClose(cause error) {
	if c.saidClose || c.conversation == nil {
		return
	}
	c.saidClose = true
	closing := &wire.Close{}
	if cause != nil {
		closing.Fault = &wire.Fault{Kind: fault.KindOf(cause), Cause: cause.Error()}
	}
	c.owed = c.role.farewell(closing)
	c.conversation.Send(wire.Message{Close: closing})
}

// fail ends the comm for a cause that this end is sure of.
func (c *comm) fail(cause error) {
	if !c.sealed {
		c.sayClose(cause)
		c.verdict, c.sealed = cause, true
		c.finishAfter(0)
	}
}

// suspect ends the comm once the peer has had its say.
func (c *comm) suspect(cause error) {
	if !c.saidClose {
		c.suspicion = cause
		c.sayClose(cause)
	}
}

// finishAfter leaves finish to the housekeeper, as it takes the lanes' locks.
func (c *comm) finishAfter(delay time.Duration) {
	c.finishing, c.finishIn = true, delay
	c.watch(quick)
}

func (c *comm) hearClose(closing *wire.Close) {
	c.locked(func() {
		c.peerClose = closing
		cause := fault.Remote.Errorf("the peer closed the connection before this transfer was done")
		if f := closing.Fault; f != nil {
			c.sayClose(fault.Remote.Errorf("%s", f.Cause))
			kind := fault.Remote
			if f.Kind == fault.Usage {
				kind = fault.Usage
			}
			if cause = peerReports(kind, f.Cause); f.Kind == fault.Remote {
				cause = cmp.Or(c.suspicion, cause)
			}
		}
		c.sayClose(nil)
		c.verdict = cmp.Or(c.verdict, cause)
	})
	c.finish()
	c.part()
}

// HandleLoss implements control.Handler.
func (c *comm) HandleLoss(cause error) {
	c.locked(func() {
		c.verdict = cmp.Or(c.verdict, cause)
		if c.sealed || len(c.paths) == 0 {
			c.finishAfter(0)
		} else {
			c.finishAfter(lossGrace)
		}
	})
	c.part()
}

func (c *comm) part() {
	c.locked(func() {
		if !c.isParted {
			c.isParted = true
			if c.conversation != nil {
				c.conversation.End()
			}
			close(c.parted)
		}
	})
	c.bankTally()
	c.engine.forget(c)
}

// finish fences every path and fails what is unfinished. The caller holds no
// lock. It may be called again, and returns only when the fence stands.
func (c *comm) finish() {
	c.locked(func() { c.sealed, c.finishing = true, false })
	c.bankTally()
	if err := c.closePaths(); err != nil {
		c.warn(err.Error())
	}
	c.locked(func() {
		if c.failure.Load() == nil {
			c.role.settle(c.peerClose)
			c.failure.Store(c.describe(c.verdict))
		}
	})
}

// leave closes the comm from this end, and reports whether the peer still lacks
// something. Idle paths stay open until the peer has answered: closing a socket
// can discard what it has not yet sent.
func (c *comm) leave() (owing bool) {
	var busy bool
	c.locked(func() {
		busy = c.role.uses(nil) || !c.connected.Load()
		c.sayClose(nil)
		c.verdict, c.sealed = cmp.Or(c.verdict, errClosed), true
		owing = c.owed
	})
	if busy {
		c.finish()
	}
	return owing
}

// close is leave, and ends the registrations that the caller left behind.
func (c *comm) close() error {
	c.leave()
	var buffers []*Buffer
	c.locked(func() {
		buffers = slices.Collect(maps.Keys(c.buffers))
		clear(c.buffers)
	})
	var errs []error
	for _, b := range buffers {
		errs = append(errs, c.device.release(b.registration))
	}
	return errors.Join(errs...)
}
