package route

import (
	"cmp"
	"time"

	"weft/internal/fault"
)

const (
	shortestDialTimeout = 125 * time.Millisecond

	// After a few failures in a row, dials pause for a time that doubles.
	freeAttempts = 4
	pauseUnit    = 10 * time.Millisecond
	longestPause = 250 * time.Millisecond
)

// outage is the clock that runs from a fault to the next progress, and before that from
// the first dial to the first path. It counts only time that the peer is known to be awake.
type outage struct {
	config *Config

	connected bool
	elapsed   time.Duration
	// silent is the present silence. It is forgiven if it ends by itself.
	silent     time.Duration
	attempts   int // that have failed
	dialFailed bool
	firstCause error
}

func (o *outage) limit() time.Duration {
	if o.connected {
		return o.config.OutageTimeout
	}
	return o.config.ConnectTimeout
}

func (o *outage) charge(elapsed time.Duration) { o.elapsed += elapsed }

func (o *outage) chargeSilence(elapsed time.Duration) { o.silent += elapsed }

func (o *outage) forgiveSilence() { o.silent = 0 }

// keepSilence follows a reset.
func (o *outage) keepSilence() { o.elapsed, o.silent = o.elapsed+o.silent, 0 }

// miss counts a probe that the comm waited for in vain.
func (o *outage) miss(cause error) {
	o.firstCause = cmp.Or(o.firstCause, cause)
	o.attempts++
}

// fail counts the loss of a path, and returns the pause before the next.
func (o *outage) fail(f *Failure) (pause time.Duration) {
	o.miss(f.Cause)
	if o.dialFailed = o.dialFailed || !f.WasUp; o.attempts <= freeAttempts {
		return 0
	}
	return min(pauseUnit<<min(o.attempts-freeAttempts, 16), longestPause)
}

// primaryUp follows a dial that worked.
func (o *outage) primaryUp() { o.connected = true }

func (o *outage) isRunning() bool { return o.attempts > 0 || o.elapsed > 0 }

func (o *outage) end() { *o = outage{config: o.config, connected: o.connected} }

func (o *outage) expired() bool { return o.elapsed+o.silent >= o.limit() }

func (o *outage) nearlyExpired() bool { return o.elapsed+o.silent >= o.limit()*3/4 }

// patientDialTimeout is 2 s by default.
func (o *outage) patientDialTimeout() time.Duration { return o.config.SilenceTimeout * 8 / 3 }

// dialTimeout grows as the outage goes on. A new comm's is more patient, as thousands
// may be connecting at once.
func (o *outage) dialTimeout() time.Duration {
	longest, elapsed := o.patientDialTimeout(), o.elapsed+o.silent
	timeout := max(longest, elapsed)
	if o.connected {
		timeout = min(max(longest/4, elapsed), longest)
	}
	return max(min(timeout, o.limit()-elapsed), shortestDialTimeout)
}

// err is the comm's final error. The cause counts unless the outage began with another.
func (o *outage) err(routes string, cause error) error {
	cause = cmp.Or(o.firstCause, cause)
	if !o.connected {
		return fault.Remote.Errorf("%w. Tried for %v (NCCL_WEFT_CONNECT_TIMEOUT): %s", cause, o.limit(), routes)
	}
	return fault.Remote.Errorf("gave up after an outage of %v (NCCL_WEFT_OUTAGE_TIMEOUT), on %s. It began so: %w", o.limit(), routes, cause)
}
