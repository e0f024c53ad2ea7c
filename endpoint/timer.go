package endpoint

import (
	"context"
	"fmt"
	"sync"
	"time"

	"weft/endpoint/internal/route"
	"weft/internal/log"
)

// period says how soon a comm wants its timer. Waking a thread is dear, so
// whatever can wait takes the slow one.
type period int

const (
	fast period = iota
	slow
	periods
)

var lengths = [periods]time.Duration{fast: 10 * time.Millisecond, slow: 125 * time.Millisecond}

// timer calls onTimer once for each comm that has armed it. It sleeps while none
// has, so an idle engine costs no CPU. Comms count time in its periods, so time
// that this process spent stopped counts against nobody.
type timer struct {
	period period
	wake   chan struct{}
	ctx    context.Context
	stop   context.CancelFunc
	firing []*comm

	mu    sync.Mutex
	armed []*comm
}

func newTimer(p period) *timer {
	t := &timer{period: p, wake: make(chan struct{}, 1)}
	t.ctx, t.stop = context.WithCancel(context.Background())
	return t
}

func (t *timer) add(c *comm) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.armed = append(t.armed, c); len(t.armed) == 1 {
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
}

func (t *timer) run() {
	for {
		select {
		case <-t.wake:
		case <-t.ctx.Done():
			return
		}
		if time.Sleep(lengths[t.period]); t.ctx.Err() == nil {
			t.fire()
		}
	}
}

func (t *timer) fire() {
	t.mu.Lock()
	t.firing, t.armed = t.armed, t.firing[:0]
	t.mu.Unlock()
	for _, c := range t.firing {
		c.handleTimer(t.period)
	}
	clear(t.firing)
}

func (c *comm) armLocked(p period) {
	if !c.armed[p] {
		c.armed[p] = true
		c.engine.timers[p].add(c)
	}
}

// handleTimer does the comm's timed work. Whatever has more to time arms again.
func (c *comm) handleTimer(p period) {
	var isOpen, mustFinish bool
	c.locked(func() {
		c.armed[p], isOpen = false, c.life.isOpen()
		switch {
		case p == fast:
			if mustFinish = c.life.age(lengths[fast]); c.life.state == draining {
				c.armLocked(fast)
			}
		case isOpen:
			c.mayGoFast.Store(c.primary != nil && c.primary.rail.Info.FastPath)
			for _, path := range c.paths {
				path.ageLedgerLocked()
			}
		}
	})
	if mustFinish {
		c.finish()
	} else if isOpen {
		c.role.onTimer(p)
	}
}

// ageLedgerLocked reports a message whose completion is missing. A piece's shows
// as a stall.
func (p *path) ageLedgerLocked() {
	// On a bulk path that streams, a probe may wait behind a piece for as long as that waits.
	if p.ledger.Len() == 0 || p.state != up || p.streamer != nil && p.purpose == route.Bulk && p.comm.sends {
		return
	}
	c, limit := p.comm, p.comm.engine.config.StallTimeout
	c.armLocked(slow)
	if oldest, overdue := p.ledger.Age(lengths[slow], limit); overdue && !oldest.IsPiece() {
		c.log(log.Stall, fmt.Sprintf("a completion on the data connection %s is overdue by %v: comm %d has %v. "+
			"Still waiting; the peer may be stopped, or the link may be losing everything", p.address, limit, c.number, &p.ledger))
	}
}
