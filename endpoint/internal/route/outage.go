package route

import (
	"cmp"
	"time"

	"weft/internal/fault"
)

const (
	// Each round of dials gets longer than the last. A new comm's are more
	// patient, as thousands may be connecting at once.
	shortestDialTimeout = 125 * time.Millisecond
	firstDialTimeout    = 500 * time.Millisecond
	longestDialTimeout  = 2 * time.Second

	// Once every route has failed, dials pause for a time that doubles.
	pauseUnit    = 10 * time.Millisecond
	longestPause = 250 * time.Millisecond
)

// outage is the clock that runs from a fault to the next finished transfer, and
// before that from the first dial to the first path. It counts only time that the
// peer is known to be awake.
type outage struct {
	connectLimit, outageLimit time.Duration
	routes                    int

	connected  bool
	elapsed    time.Duration
	attempts   int // that have failed
	firstCause error
}

func (o *outage) limit() time.Duration {
	if o.connected {
		return o.outageLimit
	}
	return o.connectLimit
}

func (o *outage) charge(elapsed time.Duration) { o.elapsed += elapsed }

// fail counts an attempt, and returns the pause before the next.
func (o *outage) fail(cause error) (pause time.Duration) {
	o.firstCause = cmp.Or(o.firstCause, cause)
	if o.attempts++; o.attempts <= o.routes {
		return 0
	}
	return min(pauseUnit<<min(o.attempts-o.routes, 16), longestPause)
}

// primaryUp follows a dial that worked.
func (o *outage) primaryUp() { o.connected = true }

func (o *outage) isRunning() bool { return o.attempts > 0 || o.elapsed > 0 }

func (o *outage) end() { o.elapsed, o.attempts, o.firstCause = 0, 0, nil }

func (o *outage) expired() bool { return o.elapsed >= o.limit() }

func (o *outage) dialTimeout() time.Duration {
	left, round := max(o.limit()-o.elapsed, shortestDialTimeout), min(o.attempts/o.routes, 16)
	switch {
	case o.connected:
		return min(firstDialTimeout<<round, longestDialTimeout, left)
	case o.routes == 1:
		return o.connectLimit
	}
	return min(longestDialTimeout<<round, left)
}

// err is the comm's final error.
func (o *outage) err(routes string) error {
	cause := cmp.Or(o.firstCause, ErrLinkDown)
	if !o.connected {
		return fault.Remote.Errorf("%w. Tried for %v (NCCL_WEFT_CONNECT_TIMEOUT): %s", cause, o.limit(), routes)
	}
	return fault.Remote.Errorf("gave up after an outage of %v (NCCL_WEFT_OUTAGE_TIMEOUT) and %d attempts, on %s. It began so: %w",
		o.limit(), o.attempts, routes, cause)
}
