package poll

// Each lane has a thread of its own. A worker takes its lane over from the
// callers. The thread of the callers' lane polls only while NCCL makes no calls.

import (
	"runtime"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/log"
)

const (
	// callerCheck is how often a lane's thread looks whether callers still poll it.
	callerCheck = 4 * time.Millisecond
	// busyRetry is the sleep while a connection waits for room.
	busyRetry = time.Millisecond
)

// ErrHalted is the error of any use after Threads.Halt.
var ErrHalted = fault.Internal.Errorf("weft has stopped")

// Threads runs the threads of all of an engine's lanes.
type Threads struct {
	// Workers is how many workers may spin at once.
	Workers int
	Guard   fault.Guard
	Log     log.Logger
	// Manual starts no thread. A simulation calls Lane.Step instead.
	Manual bool

	spinning atomic.Int32
	peeks    atomic.Bool // a lane has been a Peeker
	halted   atomic.Bool
	running  sync.WaitGroup
}

// Halt stops all polling. Call Rail.Halt next, which wakes the threads.
func (t *Threads) Halt() { t.halted.Store(true) }

// Wait returns when all threads have ended.
func (t *Threads) Wait() { t.running.Wait() }

func (t *Threads) start(l *Lane) {
	if !t.Manual {
		t.running.Go(func() { t.Guard.Run(l.serve) })
	}
}

// Step does once what the lane's thread would, and reports whether anything moved.
func (l *Lane) Step() bool {
	if l.failure.Load() != nil {
		l.retire()
		return true
	}
	return l.step()
}

func (l *Lane) step() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stepLocked()
}

func (l *Lane) serve() {
	if l.HasWorker() {
		// Go's scheduler would pass it from thread to thread, and so from core to core.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	var spin spinner
	for l.Err() == nil {
		if l.HasWorker() {
			l.work(&spin)
		} else {
			l.idlePoll()
		}
		l.sleep()
	}
	l.retire()
}

// idlePoll keeps out of the way of callers, and returns when they have left and
// nothing moves.
func (l *Lane) idlePoll() {
	for woken := true; l.Err() == nil; woken = false {
		polled, posted := l.polled.Swap(false), l.posted.Swap(false)
		// The completion of a caller's first post wakes this thread, before that caller polls.
		willPoll := woken && posted && l.offloads
		moved := !polled && !willPoll && l.step()
		switch {
		case polled || posted:
			time.Sleep(callerCheck)
		case !moved:
			return
		}
	}
}

func (l *Lane) sleep() {
	if timeout := l.prepareToSleep(); timeout != 0 {
		if err := l.backend.Wait(timeout); err != nil {
			l.locked(func() { l.failLocked(err) })
		}
	}
	l.asleep.Store(false)
}

// prepareToSleep returns zero if the thread must not sleep.
func (l *Lane) prepareToSleep() (timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Err() != nil {
		return 0
	}
	if err := l.backend.Arm(); err != nil {
		l.failLocked(err)
	}
	if l.stepLocked() || l.Err() != nil {
		return 0
	}
	if l.ready.any.Load() {
		timeout = busyRetry
	}
	// From here on, whoever schedules a connection wakes this thread.
	l.asleep.Store(true)
	if timeout == 0 && !l.ready.any.Load() {
		timeout = transport.Forever
	}
	return timeout
}

// retire closes a failed lane, so that its rail can open another. It does not
// wait for the comms to recover: one with a stopped peer would hold up the rest.
// After a halt it does nothing, as the comms' state may not be trusted.
func (l *Lane) retire() {
	if l.threads.halted.Load() {
		return
	}
	var conns []*Conn
	l.locked(func() { conns = l.connsLocked() })
	for _, c := range conns {
		c.handler.Abort()
	}
	l.locked(func() {
		if l.threads.halted.Load() {
			return
		}
		if err := l.closeLocked(); err != nil {
			l.threads.Log.Warnf("close the failed completion queue of %s: %v", l.rail.name, err)
		}
	})
	if l.closed.Load() {
		l.rail.remove(l)
	}
}
