package endpoint

// What a comm does for its lanes on NCCL's own thread.

import "slices"

// useLane has the comm's callers serve l from now on.
func (c *comm) useLane(l *lane) {
	if lanes := *c.lanes.Load(); !l.worker && !slices.Contains(lanes, l) {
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
