package endpoint

import (
	"sync"
	"time"
)

// pace is how soon a comm wants to be tended. Waking a thread is dear, so
// whatever can wait takes the slow one.
type pace int

const (
	quick pace = iota
	slow
	paces
)

var periods = [paces]time.Duration{quick: 10 * time.Millisecond, slow: 125 * time.Millisecond}

// housekeeper does the timed work of the comms that have asked for it. It runs
// only while there are any, so an idle engine has no timer.
type housekeeper struct {
	engine *Engine
	pace   pace

	mu      sync.Mutex
	comms   []*comm
	running bool
}

// watch has the comm tended once.
func (c *comm) watch(at pace) {
	if !c.watched[at] {
		c.watched[at] = true
		c.engine.housekeepers[at].add(c)
	}
}

func (h *housekeeper) add(c *comm) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.comms = append(h.comms, c)
	if !h.running && !h.engine.simulated() {
		h.running = true
		h.engine.config.Guard.Go(h.run)
	}
}

// run counts time in its own periods, so time that this process spent stopped
// counts against nobody.
func (h *housekeeper) run() {
	var round []*comm
	for {
		time.Sleep(periods[h.pace])
		if round = h.exchange(round); len(round) == 0 {
			return
		}
		for _, c := range round {
			c.tend(h.pace)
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
