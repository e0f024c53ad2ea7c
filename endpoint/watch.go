package endpoint

import (
	"go.uber.org/atomic"

	"weft/endpoint/internal/poll"
)

// Signs shows whether a comm's lanes need a poll.
type Signs = poll.Signs

// Watch lets C answer a Test with "not yet". That is right while Pending is not zero,
// and the signs show no work. The zero value allows no such answer.
type Watch struct {
	// Pending serves each later request of the same number too.
	Pending *atomic.Int32
	Signs   *Signs
}

// HasWatches is false while every Watch would be zero.
func (e *Engine) HasWatches() bool { return e.threads.HasSigns() }

// Poll serves the comm's lanes, when its fast path finds work there that is not its own.
func (c *comm) Poll() { c.lanes.Poll() }

func (c *comm) watch(pending *atomic.Int32) Watch {
	// In this order, as a failure changes the signs.
	if signs := c.lanes.Signs(); len(signs.Lanes) > 0 && c.failure.Load() == nil {
		return Watch{pending, signs}
	}
	return Watch{}
}

// Watch follows a Test that found the request unfinished.
func (s *SendComm) Watch(id Request) Watch {
	if request, err := s.requests.get(id); err == nil {
		return s.watch(request.Pending())
	}
	return Watch{}
}

// Watch follows a Test that found the request unfinished.
func (r *RecvComm) Watch(id Request) Watch {
	if id&flushRequest != 0 {
		if pending, err := r.flushes.get(id &^ flushRequest); err == nil {
			return r.watch(pending)
		}
	} else if request, err := r.requests.get(id); err == nil {
		return r.watch(request.Pending())
	}
	return Watch{}
}
