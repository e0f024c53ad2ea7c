package endpoint

import (
	"fmt"
	"time"
)

// tend does the comm's timed work. Whatever has more to time watches again.
func (c *comm) tend(at pace) {
	var due, over bool
	c.locked(func() {
		c.watched[at], over = false, c.saidClose || c.verdict != nil
		switch {
		case at == quick && c.finishing:
			c.finishIn -= periods[quick]
			due = c.finishIn <= 0
			c.watch(quick)
		case at == slow && !over:
			c.dateWaits()
			for _, p := range c.paths {
				p.tendLedger(periods[slow])
			}
		}
	})
	if due {
		c.finish()
	} else if !over {
		c.role.tend(at)
	}
}

func (s *SendComm) tend(at pace) {
	var orders []*dialOrder
	elapsed := periods[at]
	if at == quick {
		s.dialWhenDue(elapsed)
	}
	s.locked(func() {
		if at == quick {
			s.tendWaiting()
			orders = s.ordersForBulk()
			return
		}
		s.tendDials(elapsed)
		s.tendBulk(elapsed)
		s.tendStall(elapsed)
		if s.failover {
			s.tendLiveness(elapsed)
			orders = s.tendFailback()
		}
	})
	for _, order := range orders {
		s.dial(order)
	}
}

// tendDials times the paths that the receiver has answered.
func (s *SendComm) tendDials(elapsed time.Duration) {
	for _, p := range s.paths {
		if p.state != dialing || !p.answered {
			continue
		}
		if p.waited >= p.timeout {
			s.pathDown(p, fmt.Errorf("no answer in %v", p.timeout))
			continue
		}
		if p.waited += elapsed; p.purpose == primaryPath {
			s.outage += elapsed
		}
		s.watch(slow)
	}
}
