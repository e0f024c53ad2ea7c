package conformance

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// moment is long enough for whatever a plugin has already set off to take effect.
	moment = 40 * time.Millisecond
	// promptLimit bounds a call that must not wait, and the time to notice a lost peer.
	promptLimit = 2 * time.Second
	maxThreads  = 8
)

// backoff keeps a polling loop from starving the threads and ranks that it waits for.
type backoff struct{ idle int }

func (b *backoff) after(moved bool) {
	const yieldsBeforeSleeping = 100
	b.idle++
	switch {
	case moved:
		b.idle = 0
	case b.idle < yieldsBeforeSleeping:
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	default:
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
	}
}

// await polls until the condition holds.
func (r *rank) await(what string, holds func() bool) {
	r.doing.Store("waiting for " + what)
	var idle backoff
	for !holds() {
		idle.after(false)
	}
}

// moments is a span that grows on a slow machine, and never shrinks.
func (r *rank) moments(count int) time.Duration {
	span := moment * time.Duration(count)
	return max(span, r.options.stretched(span))
}

// pause makes no call to the plugin for a moment.
func (r *rank) pause() { time.Sleep(r.moments(1)) }

// after gives a condition that holds once the span has passed.
func after(span time.Duration) func() bool {
	end := time.Now().Add(span)
	return func() bool { return time.Now().After(end) }
}

// promptly fails the case if the action outlasts promptLimit.
func (r *rank) promptly(what string, action func()) {
	limit := max(r.options.stretched(promptLimit), promptLimit/2)
	alarm := time.AfterFunc(limit, func() { r.fail(fmt.Sprintf("%s took more than %v", what, limit)) })
	defer alarm.Stop()
	action()
}

// inThreads runs each job on an operating-system thread of its own, and waits for all.
func inThreads(jobs ...func()) {
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() {
			runtime.LockOSThread()
			job()
		})
	}
	running.Wait()
}
