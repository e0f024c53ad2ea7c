package cluster

import (
	"context"
	"time"
)

// withRunningLimit is context.WithTimeoutCause, but does not count the time that the job spends suspended.
func withRunningLimit(ctx context.Context, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	const steps = 100
	limited, cancel := context.WithCancelCause(ctx)
	go func() {
		for i := 0; i < steps && limited.Err() == nil; i++ {
			pause(limited, limit/steps)
		}
		cancel(cause)
	}()
	return limited, func() { cancel(nil) }
}
