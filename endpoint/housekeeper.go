package endpoint

import (
	"fmt"
	"sync"
	"time"
)

const (
	tick = 10 * time.Millisecond
	// overdueAfter is when the ledger reports a missing completion. It is no
	// error, since the peer may only be stopped.
	overdueAfter = 30 * time.Second
)

// housekeeper does the timed work of comms that have asked for it. It runs only
// while there are any, so an idle engine has no timer.
type housekeeper struct {
	engine *Engine

	mu      sync.Mutex
	comms   []*comm
	running bool
}

// watch has the comm tended until it has nothing more to time.
func (c *comm) watch() {
	if !c.watched {
		c.watched = true
		c.engine.housekeeper.add(c)
	}
}

func (h *housekeeper) add(c *comm) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.comms = append(h.comms, c)
	if !h.running {
		h.running = true
		h.engine.config.Guard.Go(h.run)
	}
}

func (h *housekeeper) run() {
	var round []*comm
	for last := time.Now(); ; {
		time.Sleep(tick)
		// Time that this process spent stopped counts against nobody.
		now := time.Now()
		elapsed := min(now.Sub(last), 10*tick)
		last = now
		if round = h.exchange(round); len(round) == 0 {
			return
		}
		for _, c := range round {
			c.tend(elapsed)
		}
	}
}

// exchange swaps the watched comms for a spent list.
func (h *housekeeper) exchange(spent []*comm) (round []*comm) {
	clear(spent)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running = len(h.comms) > 0 && !h.engine.halted.Load(); h.running {
		round, h.comms = h.comms, spent[:0]
	}
	return round
}

func (c *comm) tend(elapsed time.Duration) {
	var due, sealed bool
	c.locked(func() {
		c.watched, sealed = false, c.sealed
		if c.finishing {
			c.finishIn -= elapsed
			due = c.finishIn <= 0
			c.watch()
		}
		for _, p := range c.paths {
			if !sealed && p.tend(elapsed) {
				c.watch()
			}
		}
	})
	if due {
		c.finish()
	} else if !sealed && c.role.tend(elapsed) {
		c.locked(c.watch)
	}
}

// tend times the path's dial and its oldest operation, and reports whether it
// has either.
func (p *path) tend(elapsed time.Duration) bool {
	c := p.comm
	if p.state == dialing && p.answered {
		if p.waited += elapsed; p.waited >= c.engine.config.ConnectTimeout {
			c.pathDown(p, fmt.Errorf("no answer in %v", c.engine.config.ConnectTimeout))
		}
		return true
	}
	oldest, _ := p.ledger.oldest()
	if oldest == nil || p.state != up {
		return false
	}
	if oldest.age < overdueAfter && oldest.age+elapsed >= overdueAfter {
		c.engine.config.Log.Warnf("%v", c.describe(fmt.Errorf("a completion on %s is overdue by %v: %s. "+
			"Still waiting; the peer may be stopped, or the link may be losing everything", p.route, overdueAfter, p.outstanding())))
	}
	oldest.age += elapsed
	return true
}
