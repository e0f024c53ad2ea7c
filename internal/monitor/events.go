package monitor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"go.uber.org/atomic"

	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/wire"
)

const (
	// MaxLine bounds a line, with its newline.
	MaxLine = 4096
	// queueLength is how many events may wait for the disk. Later ones are counted.
	queueLength = 256
)

// Event is one line.
type Event struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	wire.Process
	Message string `json:"message"`
}

func (e Event) line() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // messages are full of arrows
	for limit := MaxLine; ; limit = limit * 3 / 4 {
		text.Reset()
		e.Message = log.Excerpt(e.Message, limit)
		if _ = encoder.Encode(e); text.Len() <= MaxLine { // plain structs always marshal
			return text.Bytes()
		}
	}
}

// store is where lines go. Its calls may take any time.
type store interface {
	prepare() error
	append(line []byte) error
}

// EventLog is one process's event log.
type EventLog struct {
	process wire.Process
	queue   chan Event
	dropped atomic.Uint64
	backlog // with the preparation
}

// OpenEventLog starts a log in directory. If that turns out to be unusable, failed is
// called once and the log ends.
func OpenEventLog(directory string, process wire.Process, g fault.Guard, failed func(error)) *EventLog {
	return open(newFile(directory, process), process, g, failed)
}

func open(to store, process wire.Process, g fault.Guard, failed func(error)) *EventLog {
	l := &EventLog{process: process.Clean(), queue: make(chan Event, queueLength)}
	l.unfinished.Inc()
	g.Go(func() {
		defer l.ended.Store(true)
		failed(l.write(to))
	})
	return l
}

// Record queues an event.
func (l *EventLog) Record(kind, message string) {
	l.unfinished.Inc()
	select {
	case l.queue <- l.event(kind, message):
	default:
		l.dropped.Inc()
		l.unfinished.Dec()
	}
}

func (l *EventLog) event(kind, message string) Event {
	return Event{Time: time.Now().UTC(), Kind: kind, Process: l.process, Message: message}
}

// write returns only when it fails.
func (l *EventLog) write(to store) error {
	err := to.prepare()
	for err == nil {
		l.unfinished.Dec()
		if err = to.append((<-l.queue).line()); err == nil && len(l.queue) == 0 {
			err = l.writeDropped(to)
		}
	}
	return err
}

func (l *EventLog) writeDropped(to store) error {
	if count := l.dropped.Swap(0); count > 0 {
		return to.append(l.event("dropped", fmt.Sprintf("%d events came faster than the disk took them", count)).line())
	}
	return nil
}
