package endpoint

import (
	"runtime"
	"time"

	"weft/endpoint/transport"
)

const (
	// nap is how often a lane's thread looks whether callers still poll it.
	nap = 4 * time.Millisecond
	// busyRetry is the sleep while a path waits for room.
	busyRetry = time.Millisecond
)

// serve is the lane's own thread. A worker takes its lane over from the callers.
// On the callers' lane it stands in while NCCL makes no calls.
func (l *lane) serve() {
	if l.worker {
		// Go's scheduler would pass it from thread to thread, and so from core to core.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	for !l.rail.engine.halted.Load() {
		if l.worker {
			l.work()
		} else {
			l.standIn()
		}
		if !l.sleep() {
			return
		}
	}
}

// standIn keeps out of the way of callers, and returns when they have left and
// nothing moves.
func (l *lane) standIn() {
	for !l.rail.engine.halted.Load() {
		polled, posted := l.polled.Swap(false), l.posted.Swap(false)
		moved := !polled && l.lockedStep()
		switch {
		case polled || posted:
			time.Sleep(nap)
		case !moved:
			return
		}
	}
}

func (l *lane) lockedStep() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.step()
}

// sleep waits for work. It returns false when the lane is out of use.
func (l *lane) sleep() bool {
	timeout, usable := l.prepareToSleep()
	if usable && timeout != 0 {
		if err := l.backend.Wait(timeout); err != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.breakDown(err)
		}
	}
	l.asleep.Store(false)
	return usable
}

func (l *lane) prepareToSleep() (timeout time.Duration, usable bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.usable() {
		return 0, false
	}
	if err := l.backend.Arm(); err != nil {
		l.breakDown(err)
	}
	if l.step() {
		return 0, true
	}
	if l.ready.any.Load() {
		timeout = busyRetry
	}
	// From here on, whoever schedules a path wakes this thread.
	l.asleep.Store(true)
	if timeout == 0 && !l.ready.any.Load() {
		timeout = transport.Forever
	}
	return timeout, l.usable()
}
