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
	"weft/internal/sys"
)

// watcher is the thread that reads a rail's asynchronous events. It starts with
// the first lane.
type watcher struct {
	rail    *rail
	flaps   flaps
	running sync.WaitGroup
	// linkChanged is nil without failover.
	linkChanged func(up bool)

	mu      sync.Mutex
	lanes   []*lane
	sleeper *sys.Sleeper
}

// alarms is the watcher's news for a lane.
type alarms struct {
	sync.Mutex
	events []verbs.Event
	any    atomic.Bool
}

func (w *watcher) add(l *lane) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sleeper == nil {
		if w.sleeper, err = sys.NewSleeper(w.rail.device.EventDescriptor()); err != nil {
			return err
		}
		w.running.Add(1)
		w.rail.guard.Go(w.run)
	}
	w.lanes = append(w.lanes, l)
	return nil
}

func (w *watcher) remove(l *lane) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lanes = slices.DeleteFunc(w.lanes, func(other *lane) bool { return other == l })
}

func (w *watcher) run() {
	defer w.running.Done()
	for !w.rail.isHalted() {
		event, err := w.rail.device.NextEvent()
		if err == nil {
			w.route(event)
			continue
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			news, wait := w.flaps.tend(time.Now())
			w.tell(news)
			err = w.sleeper.Sleep(wait)
		}
		if err != nil {
			w.tell(fmt.Sprintf("its events can no longer be read, as when a device is removed: %v", err))
			return
		}
	}
}

func (w *watcher) route(event verbs.Event) {
	switch event.Type {
	case verbs.PortUp, verbs.PortDown:
		// A device tells of all its ports.
		if event.Port == w.rail.port.Number {
			w.portChanged(event.Type == verbs.PortUp)
		}
	case verbs.PairFailed, verbs.PairBadRequest, verbs.PairBadAccess, verbs.CompletionsBroke, verbs.ReceivesBroke, verbs.DeviceFailed:
		if w.rail.settings.ReturnAsyncEvents {
			w.alarm(event)
		} else {
			w.tell(eventCause(event.Type) + "; NCCL_IB_RETURN_ASYNC_EVENTS=0 keeps this from being an error")
		}
	}
}

// portChanged fails no pair. Without failover, that would end a job that the
// NIC's retries may yet save.
func (w *watcher) portChanged(up bool) {
	w.tell(w.flaps.change(up, time.Now(), w.rail.link()))
	if w.linkChanged != nil {
		w.linkChanged(up)
	}
}

// WatchLink implements endpoint.LinkWatcher.
func (r *rail) WatchLink(changed func(up bool)) { r.watcher.linkChanged = changed }

func (w *watcher) tell(news string) {
	if news != "" {
		w.rail.log.Warnf("%s %s: %s", w.rail.host, w.rail.label, news)
	}
}

func (w *watcher) alarm(event verbs.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.lanes {
		l.alarms.Lock()
		l.alarms.events = append(l.alarms.events, event)
		l.alarms.any.Store(true)
		l.alarms.Unlock()
		l.Wake()
	}
}

// hearAlarms fails the pairs that the watcher has heard of, or the whole lane.
func (l *lane) hearAlarms() error {
	if !l.alarms.any.Load() {
		return nil
	}
	l.alarms.Lock()
	events := l.alarms.events
	l.alarms.events = nil
	l.alarms.any.Store(false)
	l.alarms.Unlock()
	// What completed before the fault counts, and a completion tells more of it.
	if err := l.drain(); err != nil {
		return err
	}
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
			return fmt.Errorf("%s. See dmesg on %s", cause, l.rail.host)
		}
	}
	return nil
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
