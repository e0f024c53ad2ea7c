package endpoint

import (
	"fmt"
	"time"
)

// overdueAfter is when the ledger reports a missing completion. It is no error,
// since the peer may only be stopped.
const overdueAfter = 30 * time.Second

// tend does the comm's timed work. Whatever has more to time watches again.
func (c *comm) tend(at pace) {
	var due, sealed bool
	c.locked(func() {
		c.watched[at], sealed = false, c.sealed
		switch {
		case at == quick && c.finishing:
			c.finishIn -= periods[quick]
			due = c.finishIn <= 0
			c.watch(quick)
		case at == slow && !sealed:
			for _, p := range c.paths {
				p.tend(periods[slow])
			}
		}
	})
	if due {
		c.finish()
	} else if !sealed {
		c.role.tend(at)
	}
}

// tend times the path's dial and its oldest operation.
func (p *path) tend(elapsed time.Duration) {
	c := p.comm
	if p.state == dialing && p.answered {
		if p.waited >= c.engine.config.ConnectTimeout {
			c.pathDown(p, fmt.Errorf("no answer in %v", c.engine.config.ConnectTimeout))
		}
		p.waited += elapsed
		c.watch(slow)
	}
	if oldest, _ := p.ledger.oldest(); oldest != nil && p.state == up {
		if oldest.age += elapsed; oldest.age == overdueAfter {
			c.engine.config.Log.Warnf("%v", c.describe(fmt.Errorf("a completion on the data connection %s is overdue by %v: %s. "+
				"Still waiting; the peer may be stopped, or the link may be losing everything", p.route, overdueAfter, p.outstanding())))
		}
		c.watch(slow)
	}
}
