package endpoint

// What NCCL's own thread does for a comm's lanes. It serves them itself, unless
// a worker is at it: so a small message need not wait for a worker to wake up, or
// to get its core back.

import (
	"slices"

	"go.uber.org/atomic"
)

// useLane has the comm's callers serve l from now on.
func (c *comm) useLane(l *lane) {
	if lanes := *c.lanes.Load(); !slices.Contains(lanes, l) {
		lanes = append(slices.Clone(lanes), l)
		c.lanes.Store(&lanes)
	}
}

// poll serves each lane, unless another thread is at it.
func (c *comm) poll() {
	for _, l := range *c.lanes.Load() {
		l.pollForCaller()
	}
}

// post sends what the caller has just made ready.
func (c *comm) post() {
	for _, l := range *c.lanes.Load() {
		l.postForCaller()
	}
}

// attend tells the lanes' threads that a caller is about, and will poll soon.
func (c *comm) attend() {
	for _, l := range *c.lanes.Load() {
		raise(&l.posted)
	}
}

func (l *lane) pollForCaller() {
	raise(&l.polled)
	if !l.workerIsAbout() && l.mu.TryLock() {
		defer l.mu.Unlock()
		l.step()
	}
}

func (l *lane) postForCaller() {
	raise(&l.posted)
	switch {
	case !l.ready.any.Load():
		return
	case !l.worker:
		l.mu.Lock()
	case l.workerIsAbout() || !l.mu.TryLock():
		return
	}
	defer l.mu.Unlock()
	if l.usable() {
		l.pump()
	}
}

// raise spares the hot path a locked write when the flag is set already.
func raise(flag *atomic.Bool) {
	if !flag.Load() {
		flag.Store(true)
	}
}
