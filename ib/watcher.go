package ib

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/sys"
)

// portQueryInterval is how often the port is queried while events cannot be read.
const portQueryInterval = time.Second

// unknownState is that of a port that cannot be queried.
const unknownState = 0

// watcher is the thread that reads a rail's asynchronous events. It starts with
// WatchLink or, without failover, with the first lane.
type watcher struct {
	rail    *rail
	running sync.WaitGroup
	// linkChanged is nil without failover.
	linkChanged func(up bool)

	// These belong to the thread.
	link   linkState
	warned bool
	// caughtUp is set once the events that came before the thread have been read.
	caughtUp bool
	// queryAt is when to query the port again, if it has contradicted its event.
	queryAt time.Time

	portState atomic.Uint32

	// used is set by the first lane. The changes of a port that was never used are no warnings.
	used atomic.Bool

	mu      sync.Mutex
	lanes   []*lane
	sleeper *sys.Sleeper // set once, before the thread starts
}

// fatalEvents holds what the watcher has passed to a lane, until its next Poll.
type fatalEvents struct {
	mu      sync.Mutex
	events  []verbs.Event
	pending atomic.Bool
}

func (f *fatalEvents) add(event verbs.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, event)
	f.pending.Store(true)
}

func (f *fatalEvents) take() (events []verbs.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	events, f.events = f.events, nil
	f.pending.Store(false)
	return events
}

func (w *watcher) add(l *lane) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rail.isDeviceLost() {
		return errDeviceFailed
	}
	w.used.Store(true)
	w.lanes = append(w.lanes, l)
	return nil
}

func (w *watcher) start() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sleeper != nil {
		return nil
	}
	if w.sleeper, err = sys.NewSleeper(w.rail.device.EventDescriptor()); err != nil {
		return err
	}
	w.running.Add(1)
	w.rail.guard.Go(w.run)
	return nil
}

func (w *watcher) remove(l *lane) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lanes = slices.DeleteFunc(w.lanes, func(other *lane) bool { return other == l })
}

func (w *watcher) run() {
	defer w.running.Done()
	for w.link.stale = true; !w.rail.isHalted(); {
		event, err := w.nextEvent()
		if err == nil {
			w.handle(event)
			continue
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			w.caughtUp = true
			err = w.sleeper.Sleep(w.settle())
		}
		if err != nil {
			w.pollPort(err)
		}
	}
}

// settle comes once a run of events has been read, as one change makes several. It returns how long to sleep.
func (w *watcher) settle() time.Duration {
	if !w.queryAt.IsZero() && time.Now().After(w.queryAt) {
		w.queryAt, w.link.stale = time.Time{}, true
	}
	if w.link.stale && !w.queryPort() {
		w.reportLink(w.link.isUp())
	}
	summary, wait := w.link.flaps.onTimer(time.Now())
	if w.warn(summary); !w.queryAt.IsZero() && (wait == transport.Forever || wait > portQueryInterval) {
		return portQueryInterval
	}
	return wait
}

// nextEvent passes a fatal event to the lanes. It reads under the mutex, so that an
// event of a lane that is closing cannot reach that lane's replacement.
func (w *watcher) nextEvent() (verbs.Event, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	event, err := w.rail.device.NextEvent()
	if err == nil && event.Type == verbs.DeviceFailed {
		w.rail.device.fail()
	}
	if err == nil && event.Type.IsFatal() && w.rail.settings.ReturnAsyncEvents {
		for _, l := range w.lanes {
			l.fatal.add(event)
			l.Wake()
		}
	}
	return event, err
}

func (w *watcher) handle(event verbs.Event) {
	switch {
	case event.Type == verbs.PairTookLastSlot:
		w.rail.lastSlots.handle(event)
	case event.Type.IsFatal() && !w.rail.settings.ReturnAsyncEvents:
		w.warn(eventCause(event.Type) + "; NCCL_IB_RETURN_ASYNC_EVENTS=0 keeps this from being an error")
	case event.Type == verbs.DeviceFailed:
		w.recoverDevice()
	case event.Port == w.rail.port.Number && w.caughtUp: // a device reports on all its ports
		w.handlePortEvent(event.Type)
	}
}

// handlePortEvent fails no pair. Without failover, that would end a job that the
// NIC's retries may yet save.
func (w *watcher) handlePortEvent(event verbs.EventType) {
	switch w.link.stale = true; event {
	case verbs.PortUp, verbs.PortDown:
		w.warn(w.link.flaps.change(event == verbs.PortUp, time.Now(), w.rail.link()))
	case verbs.ManagerChanged:
		w.warn("another subnet manager has taken over. Traffic may pause while it sets up the fabric")
	case verbs.ManagerRestarted:
		w.warn("the subnet manager has restarted, or has found the port anew. Traffic may pause while it sets up the fabric")
	}
}

// pollPort follows a failed read, which may have lost the event of a port that is
// back. It tries until it knows the port's state, and meanwhile the link counts as up.
func (w *watcher) pollPort(readErr error) {
	if !w.warned {
		w.warned = true
		w.warn(fmt.Sprintf("its events cannot be read, as when a device is removed. Until they can, the port is queried every %v: %v",
			portQueryInterval, readErr))
	}
	for {
		select {
		case <-w.rail.halted:
			return
		case <-time.After(portQueryInterval):
		}
		if w.queryPort() {
			return
		}
		w.reportLink(true)
	}
}

// queryPort reports whether the port has answered. Its word counts over that of its events,
// which may be old by the time that they are read.
func (w *watcher) queryPort() bool {
	port, err := w.rail.device.Port(w.rail.port.Number)
	if w.link.stale = false; err != nil {
		w.portState.Store(unknownState)
		return false
	}
	w.portState.Store(uint32(port.State))
	active := port.State == verbs.PortActive
	if active == w.link.flaps.down { // the driver may yet catch up with its own event
		w.queryAt = time.Now().Add(portQueryInterval)
	}
	if w.warn(w.link.flaps.change(active, time.Now(), w.rail.link())); active {
		w.followAddress(port.LID)
	}
	w.reportLink(w.link.isUp())
	return true
}

func (w *watcher) followAddress(lid uint16) {
	gid, err := w.rail.place.reread()
	if err != nil && fault.CheckDescriptors() != nil {
		return // sysfs could not be read, which says nothing of the port
	}
	_, key := w.rail.place.lastPort()
	follow := func(message string, lost bool) {
		if w.warn(message); lost {
			w.reportLink(false)
		}
	}
	follow(w.link.readdress(gid.Addr, err))
	follow(w.link.changeLID(lid))
	follow(w.link.changePartition(key))
}

func (w *watcher) reportLink(up bool) {
	if w.linkChanged != nil {
		w.linkChanged(up)
	}
}

// WatchLink implements transport.LinkWatcher.
func (r *rail) WatchLink(changed func(up bool)) {
	w := &r.watcher
	if w.linkChanged = changed; r.info.StartsDown {
		changed(false)
	}
	_ = w.start() // the first lane tries again, and reports the cause
}

func (w *watcher) warn(message string) {
	level := log.Info
	if w.used.Load() {
		level = log.Warn
	}
	if message != "" {
		w.rail.log.Logf(level, "%s %s: %s", w.rail.host, w.rail.label, message)
	}
}

// handleFatalEvents fails the pairs that the events name, or the whole lane.
func (l *lane) handleFatalEvents() {
	if !l.fatal.pending.Load() {
		return
	}
	events := l.fatal.take()
	// What completed before the fault counts, and a completion says more of its cause.
	l.drain()
	for _, event := range events {
		port, _ := l.rail.state()
		cause := eventCause(event.Type) + "; " + port
		switch event.Type {
		case verbs.PairFailed, verbs.PairBadRequest, verbs.PairBadAccess:
			// The number alone may belong to a newer pair by now.
			if p := l.pairs[event.Pair]; p != nil && uint32(p.id) == event.Owner {
				err := fmt.Errorf("%s. See the peer's log, and dmesg on both hosts", cause)
				if event.Type == verbs.PairBadAccess {
					err = transport.Permanent(err)
				}
				p.fail(err)
			}
		default:
			l.failure = fmt.Errorf("%s. See dmesg on %s", cause, l.rail.host)
			return
		}
	}
}

// halt returns once the thread has left the library.
func (w *watcher) halt() {
	w.mu.Lock()
	if w.sleeper != nil {
		w.sleeper.Wake()
	}
	w.mu.Unlock()
	w.running.Wait()
}

func (w *watcher) close() error {
	if w.sleeper == nil {
		return nil
	}
	return w.sleeper.Close()
}
