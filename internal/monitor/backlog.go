package monitor

import (
	"time"

	"go.uber.org/atomic"

	"weft/internal/sys"
)

// backlog counts what a writer's thread has yet to write.
type backlog struct {
	unfinished atomic.Int64
	ended      atomic.Bool
}

// Flush waits up to timeout for what was recorded to be written.
func (b *backlog) Flush(timeout time.Duration) {
	for start := time.Now(); b.unfinished.Load() > 0 && !b.ended.Load() && time.Since(start) < timeout; {
		sys.Pause(time.Millisecond)
	}
}
