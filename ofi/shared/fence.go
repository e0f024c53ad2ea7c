package shared

// A shared endpoint cannot be closed for one path's sake, so a fence is a count.
// One end sends stop and the other answers with fin, which counts the pieces sent.
// The fence holds when all have arrived and the provider has returned all memory.
// If that does not happen soon, only the end of the endpoint is proof. Its other
// paths are shut down the same way, so that their peers keep their endpoints,
// and a successor opens once it is closed.

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
)

const (
	// fenceTimeout covers a live peer's sleep and a round trip many times over.
	// It starts again whenever a piece ends.
	fenceTimeout    = 400 * time.Millisecond
	shutdownTimeout = 150 * time.Millisecond
	drainPause      = 100 * time.Microsecond
)

var errClosed = errors.New("the path is closed")

// Fence implements transport.Sharer.
func (p *path) Fence() error {
	l := p.lane
	// A tagged piece lands only in a receive, which Close takes back.
	if l.rail.tagged || !p.isCurrent() {
		return nil
	}
	p.failure = cmp.Or(p.failure, errClosed)
	if !p.gotFin {
		p.signal(stopHeader)
	}
	if l.drain(fenceTimeout, p.outstanding) {
		return nil
	}
	return l.replaceEndpoint("the connection "+p.route+" might still have brought writes", p)
}

func (p *path) Close() error {
	l := p.lane
	p.failure = cmp.Or(p.failure, errClosed)
	if p.dials && p.isCurrent() {
		p.sendFin()
	}
	err := p.reclaim()
	p.inbox.discard()
	delete(l.paths, shortID(p.local.Path))
	l.hasPaths.Store(len(l.paths) > 0)
	l.markActive()
	return err
}

// isCurrent reports whether the path has a peer on the lane's present endpoint.
func (p *path) isCurrent() bool { return p.connected && p.local.Secret == p.lane.secret }

// outstanding counts what must still end before the path is quiet at both ends.
func (p *path) outstanding() int {
	if !p.gotFin {
		// No count is known yet, but each arrival must still show as progress.
		const unknown = 1 << 16
		return p.borrowed + unknown - int(p.piecesArrived%unknown)
	}
	return p.borrowed + max(int(int32(p.piecesDue-p.piecesArrived)), 0)
}

func (p *path) sendFin() {
	if !p.sentFin {
		p.sentFin = true
		p.signal(finHeader)
	}
}

// signal does its best. Without a signal, a fence takes the longer way.
func (p *path) signal(kind headerKind) {
	if !p.connected || p.lane.broken != nil {
		return
	}
	if op, err := p.compose(sendSignal, header{kind: kind, number: p.piecesSent}, nil); err == nil {
		_ = p.lane.postOrQueue(op)
	}
}

// reclaim ends every operation of the path on the engine's memory.
func (p *path) reclaim() error {
	l := p.lane
	p.failure = cmp.Or(p.failure, errClosed)
	if p.borrowed == 0 {
		return nil
	}
	for _, op := range l.operations.all {
		switch {
		case op.path != p || l.broken != nil:
		case op.state == posted && op.kind == receivePiece:
			l.ep.Cancel(op.context)
		case op.state == queued && (op.kind == receivePiece || op.kind == sendPiece):
			l.broken = l.withdraw(op)
		}
	}
	if l.drain(fenceTimeout, func() int { return p.borrowed }) {
		return nil
	}
	return l.replaceEndpoint(fmt.Sprintf("%d transfers %s would not end", p.borrowed, cmp.Or(p.route, "to flush GPU memory")), p)
}

// drain makes progress until nothing is left, or the count stays the same for
// too long. Time in which this thread did not run counts against nobody.
func (l *lane) drain(timeout time.Duration, left func() int) (drained bool) {
	const longestStep = 10 * time.Millisecond
	pause := unix.NsecToTimespec(int64(drainPause))
	var waited time.Duration
	for before := left(); before > 0; {
		if waited >= timeout || l.broken != nil {
			return false
		}
		start := time.Now()
		if !l.progress() {
			_ = unix.Nanosleep(&pause, nil) // waking early does no harm
		}
		waited += min(time.Since(start), longestStep)
		if now := left(); now != before {
			before, waited = now, 0
		}
	}
	return true
}

// replaceEndpoint ends the endpoint, and with it all access to memory, and opens
// its successor. Its error says that the endpoint would not close.
func (l *lane) replaceEndpoint(reason string, stuck *path) error {
	cause := fault.System.Errorf("the shared endpoint of %s had to be replaced: %s", l.rail.desc.Name, reason)
	l.shutDownPaths(cause, stuck)
	l.readBacklog()
	defer l.Wake()

	l.rail.mu.Lock()
	defer l.rail.mu.Unlock()
	if err := l.closeEndpointLocked(cause); err != nil {
		l.broken = err
		return err
	}
	if l.broken == nil {
		l.broken = l.openSuccessorLocked()
	}
	return nil
}

// readBacklog precedes the close of the endpoint. rxm would handle what is unread
// on connections that it has just freed.
func (l *lane) readBacklog() {
	for reads := completionQueueSize / len(l.completions); reads > 0 && l.progress(); {
		reads--
	}
}

func (l *lane) shutDownPaths(cause error, stuck *path) {
	var others []*path
	for _, p := range l.paths {
		p.fail(cause)
		if !p.isCurrent() {
			continue
		}
		p.signal(stopHeader)
		p.sendFin()
		if stuck == nil || p.peer != stuck.peer {
			others = append(others, p)
		}
	}
	l.drain(shutdownTimeout, func() (left int) {
		for _, p := range others {
			left += p.outstanding()
		}
		for p := range l.loops {
			left += p.borrowed
		}
		return left
	})
}
