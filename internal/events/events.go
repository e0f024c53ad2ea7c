// Package events keeps a process's warnings in a file of JSON lines, which
// outlives it. Whoever records one never waits for the disk.
package events

import (
	"encoding/json"
	"fmt"
	"time"

	"go.uber.org/atomic"

	"weft/internal/guard"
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
	for limit := MaxLine; ; limit = limit * 3 / 4 {
		e.Message = log.Excerpt(e.Message, limit)
		if text, _ := json.Marshal(e); len(text) < MaxLine { // plain structs always marshal
			return append(text, '\n')
		}
	}
}

// store is where lines go. Its calls may take any time.
type store interface {
	prepare() error
	append(line []byte) error
}

// Log is one process's event log.
type Log struct {
	process wire.Process
	queue   chan Event
	dropped atomic.Uint64
	flushes chan chan struct{}
	ended   chan struct{}
}

// Open starts a log in directory. If that turns out to be unusable, failed is
// called once and the log ends.
func Open(directory string, process wire.Process, g guard.Guard, failed func(error)) *Log {
	return open(newFile(directory, process), process, g, failed)
}

func open(to store, process wire.Process, g guard.Guard, failed func(error)) *Log {
	l := &Log{process: process.Clean(), queue: make(chan Event, queueLength), flushes: make(chan chan struct{}, 1), ended: make(chan struct{})}
	g.Go(func() {
		defer close(l.ended)
		failed(l.write(to))
	})
	return l
}

// Record queues an event.
func (l *Log) Record(kind, message string) {
	select {
	case l.queue <- l.event(kind, message):
	default:
		l.dropped.Inc()
	}
}

func (l *Log) event(kind, message string) Event {
	return Event{Time: time.Now().UTC(), Kind: kind, Process: l.process, Message: message}
}

// Flush waits until what was recorded is written, for as long as the disk takes.
func (l *Log) Flush() {
	done := make(chan struct{})
	select {
	case l.flushes <- done:
	case <-l.ended:
	}
	select {
	case <-done:
	case <-l.ended:
	}
}

// write returns only when it fails.
func (l *Log) write(to store) error {
	err := to.prepare()
	for err == nil {
		select {
		case event := <-l.queue:
			if err = to.append(event.line()); err == nil {
				err = l.drain(to)
			}
		case done := <-l.flushes:
			if err = l.drain(to); err == nil {
				close(done)
			}
		}
	}
	return err
}

func (l *Log) drain(to store) error {
	for range len(l.queue) {
		if err := to.append((<-l.queue).line()); err != nil {
			return err
		}
	}
	if count := l.dropped.Swap(0); count > 0 {
		return to.append(l.event("dropped", fmt.Sprintf("%d events came faster than the disk took them", count)).line())
	}
	return nil
}
