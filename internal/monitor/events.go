package monitor

import (
	"fmt"
	"time"

	"go.uber.org/atomic"

	"weft/internal/fault"
	"weft/internal/wire"
)

// queueLength is how many events may wait for the disk. Later ones are counted.
const queueLength = 256

// store is where lines go. Its calls may take any time.
type store interface {
	prepare() error
	append(line []byte) error
}

// Source is the process whose events are logged.
type Source struct {
	Process wire.Process
	Job     string
	// Communicators gives its calls so far, to the log's own thread.
	Communicators func() []Communicator
}

// EventLog is one process's event log.
type EventLog struct {
	source  Source
	started time.Time
	queue   chan Event
	used    atomic.Bool
	dropped atomic.Uint64
	backlog // with the preparation
}

// OpenEventLog starts a log in directory. If that turns out to be unusable, failed is
// called once and the log ends.
func OpenEventLog(directory string, source Source, g fault.Guard, failed func(error)) *EventLog {
	return open(newFile(directory, source.Process), source, g, failed)
}

func open(to store, source Source, g fault.Guard, failed func(error)) *EventLog {
	source.Process = source.Process.Clean()
	l := &EventLog{source: source, started: time.Now(), queue: make(chan Event, queueLength)}
	l.unfinished.Inc()
	g.Go(func() {
		defer l.ended.Store(true)
		failed((&writer{log: l, to: to, memo: callsMemo{}}).run())
	})
	return l
}

// Record queues an event. The process's last calls follow an error.
func (l *EventLog) Record(kind, message string) { l.RecordAbout(Connection{}, kind, message) }

// RecordAbout is Record for an event of a connection.
func (l *EventLog) RecordAbout(c Connection, kind, message string) {
	e := l.event(kind, message)
	c.Peer = c.Peer.Clean()
	e.Connection = c
	l.add(e)
}

// RecordVerdict queues a verdict, which the process's last calls follow.
func (l *EventLog) RecordVerdict(v Verdict) {
	e := l.event(KindVerdict, v.Summary)
	e.Cause, e.Culprit, e.Call = v.Cause, v.Process.Clean(), v.Call
	cleanNames((*string)(&e.Cause), &e.Call)
	l.add(e)
}

// RecordClose queues the last calls of a communicator that ends, unless the process has logged nothing.
func (l *EventLog) RecordClose(final Communicator) {
	if l.used.Load() {
		e := l.event(KindCalls, "")
		e.Communicator = &final
		l.add(e)
	}
}

// RecordExit does so for the communicators that are still open.
func (l *EventLog) RecordExit() {
	if l.used.Load() {
		l.add(l.event(KindCalls, ""))
	}
}

// RecordCalls queues the last calls of each communicator, for a verdict that another rank records.
func (l *EventLog) RecordCalls() {
	e := l.event(KindCalls, "")
	e.AtVerdict = true
	l.add(e)
}

func (l *EventLog) add(e Event) {
	l.used.Store(true)
	l.unfinished.Inc()
	select {
	case l.queue <- e:
	default:
		l.dropped.Inc()
		l.unfinished.Dec()
	}
}

func (l *EventLog) event(kind, message string) Event {
	uptime := max(time.Since(l.started), time.Millisecond).Round(time.Millisecond)
	return Event{Time: time.Now().UTC(), Kind: kind, Process: l.source.Process, Message: message, Job: l.source.Job, Uptime: float64(uptime.Milliseconds()) / 1000}
}

// writer is the log's thread.
type writer struct {
	log   *EventLog
	to    store
	lines uint64
	memo  callsMemo
}

// run returns only when it fails.
func (w *writer) run() error {
	err := w.to.prepare()
	for err == nil {
		w.log.unfinished.Dec()
		if err = w.write(<-w.log.queue); err == nil && len(w.log.queue) == 0 {
			err = w.writeDropped()
		}
	}
	return err
}

// write reads the calls itself, because whoever logs an error may hold any lock, and exit must not wait for one.
func (w *writer) write(e Event) error {
	switch {
	case e.Communicator != nil:
		return w.writeCalls(e, []Communicator{*e.Communicator})
	case e.Kind != KindCalls:
		if err := w.append(e); err != nil || e.Kind != KindError && e.Kind != KindVerdict {
			return err
		}
	}
	calls := w.log.event(KindCalls, "")
	calls.AtVerdict = e.AtVerdict || e.Kind == KindVerdict
	return w.writeCalls(calls, w.log.source.Communicators())
}

func (w *writer) writeCalls(e Event, communicators []Communicator) error {
	for _, c := range lastUsed(communicators) {
		if w.memo.isNews(&c) {
			e.Communicator, e.Message = c.latest(maxListed), describeCalls(&c)
			if err := w.append(e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) writeDropped() error {
	if count := w.log.dropped.Swap(0); count > 0 {
		return w.append(w.log.event(KindDropped, fmt.Sprintf("%d events came faster than the disk took them", count)))
	}
	return nil
}

func (w *writer) append(e Event) error {
	w.lines++
	e.Number = w.lines
	return w.to.append(e.line())
}
