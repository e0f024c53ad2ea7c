package shared

// An endpoint is condemned when a fence times out or the provider reports a fault. All of its
// paths then go down, and the next path to close or open replaces it. That path first shuts the
// others down in good order, so that their peers keep their endpoints.

import (
	"slices"
	"time"

	"weft/internal/fault"
)

const shutdownTimeout = 150 * time.Millisecond

// condemn keeps the first reason that it is given.
func (l *lane) condemn(reason string) {
	if l.condemned != nil {
		return
	}
	l.condemned = fault.System.Errorf("the shared endpoint of %s had to be replaced: %s", l.rail.desc.Name, reason)
	for _, p := range l.paths {
		p.fail(l.condemned)
	}
	l.Wake()
}

// replaceCondemned returns once the endpoint, if it is condemned, has ended, and with it all access
// to memory. Its error says that the endpoint would not close.
func (p *path) replaceCondemned() error {
	l := p.lane
	for l.replacing {
		p.pause()
	}
	if l.condemned == nil {
		return nil
	}
	l.replacing = true
	defer func() { l.replacing = false }()
	p.shutDownOthers()
	l.readBacklog()
	defer l.Wake()

	l.rail.mu.Lock()
	defer l.rail.mu.Unlock()
	if err := l.closeEndpointLocked(l.condemned); err != nil {
		l.broken = err
		return err
	}
	if l.condemned = nil; l.broken == nil {
		l.broken = l.openSuccessorLocked()
	}
	return nil
}

func (p *path) shutDownOthers() {
	l := p.lane
	l.cancelEarly()
	var others []*path
	for _, other := range l.paths {
		other.signal(stopHeader)
		other.sendFin()
		others = append(others, other)
	}
	// The peer of a stuck path will not answer on its other paths either.
	others = slices.DeleteFunc(others, func(other *path) bool { return p.stuck && p.connected && other.peer == p.peer })
	p.drain(shutdownTimeout, func() (left int) {
		for _, other := range others {
			left += other.outstanding()
		}
		for loop := range l.loops {
			left += loop.borrowed
		}
		return left
	})
}

// readBacklog precedes the close of the endpoint. rxm would handle what is unread
// on connections that it has just freed.
func (l *lane) readBacklog() {
	for reads := completionQueueSize / len(l.completions); reads > 0 && l.progress(); {
		reads--
	}
}
