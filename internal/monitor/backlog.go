package monitor

import (
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"
)

// backlog counts what a writer's thread has yet to write.
type backlog struct {
	unfinished atomic.Int64
	ended      atomic.Bool
}

// Flush waits up to timeout for what was recorded to be written. It uses no
// timer: Go's first needs descriptors, and ends the process if there are none.
func (b *backlog) Flush(timeout time.Duration) {
	pause := unix.NsecToTimespec(time.Millisecond.Nanoseconds())
	for start := time.Now(); b.unfinished.Load() > 0 && !b.ended.Load() && time.Since(start) < timeout; {
		_ = unix.Nanosleep(&pause, nil) // waking early does no harm
	}
}
