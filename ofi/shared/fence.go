package shared

// A shared endpoint cannot be closed for one path's sake, so a fence is a count.
// One end sends stop and the other answers with fin, which counts the pieces sent.
// The fence holds when all have arrived and the provider has returned all memory.
// If that does not happen soon, only the end of the endpoint is proof. replace.go
// has that. A path that waits unlocks the lane, so the others carry on.

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// fenceTimeout covers a live peer's sleep and a round trip many times over.
	// It starts again whenever a piece ends.
	fenceTimeout = 400 * time.Millisecond
	drainPause   = 100 * time.Microsecond
)

var errClosed = errors.New("the path is closed")

// FenceOnClose implements transport.Sharer. A tagged piece lands only in a receive, which Close takes back anyway.
func (p *path) FenceOnClose() { p.exposed = !p.lane.rail.tagged }

func (p *path) Close() error {
	p.lock.Lock()
	defer p.lock.Unlock()
	l := p.lane
	p.failure = cmp.Or(p.failure, errClosed)
	if p.dials && p.isCurrent() {
		p.sendFin()
	}
	if p.exposed {
		p.awaitPeersWrites()
	}
	err := p.reclaim()
	p.inbox.discard()
	delete(l.paths, shortID(p.local.Path))
	l.hasPaths.Store(len(l.paths) > 0)
	l.markActive()
	return err
}

func (p *path) awaitPeersWrites() {
	if p.isCurrent() && !p.gotFin {
		p.signal(stopHeader)
	}
	if !p.drain(fenceTimeout, p.outstanding) {
		p.giveUp("the connection " + p.route + " might still have brought writes")
	}
}

// isCurrent reports whether the path has a peer on the lane's present endpoint.
func (p *path) isCurrent() bool { return p.connected && p.local.Secret == p.lane.secret }

// outstanding counts what must still end before the path is quiet at both ends.
func (p *path) outstanding() int {
	if !p.isCurrent() {
		return 0
	}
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
	if !p.isCurrent() || p.lane.broken != nil {
		return
	}
	if op, err := p.compose(sendSignal, header{kind: kind, number: p.piecesSent}, nil); err == nil {
		_ = p.lane.postOrQueue(op)
	}
}

// reclaim ends every operation of the path on the engine's memory.
func (p *path) reclaim() error {
	p.failure = cmp.Or(p.failure, errClosed)
	if p.awaitGreeting(func() bool { return p.borrowed > 0 }); p.borrowed > 0 && !p.stuck {
		p.withdrawPieces()
		if !p.drain(fenceTimeout, func() int { return p.borrowed }) {
			p.giveUp(fmt.Sprintf("%d transfers %s would not end", p.borrowed, cmp.Or(p.route, "to flush GPU memory")))
		}
	}
	if err := p.replaceCondemned(); p.stuck {
		return err
	}
	return nil
}

func (p *path) withdrawPieces() {
	l := p.lane
	for _, op := range l.operations.all {
		switch {
		case op.path != p || l.broken != nil:
		case op.state == posted && op.kind == receivePiece:
			l.cancel(op)
		case op.state == queued && (op.kind == receivePiece || op.kind == sendPiece):
			l.broken = l.withdraw(op)
		}
	}
}

// giveUp leaves the path's fence to the end of the endpoint.
func (p *path) giveUp(reason string) {
	p.stuck = true
	p.lane.condemn(reason)
}

// drain makes progress until nothing is left, or the count stays the same for
// too long. Time in which this thread did not run counts against nobody.
func (p *path) drain(timeout time.Duration, left func() int) (drained bool) {
	const longestStep = 10 * time.Millisecond
	var waited time.Duration
	for before := left(); before > 0; {
		if waited >= timeout || p.lane.broken != nil {
			return false
		}
		start := time.Now()
		if p.lane.progress(); left() > 0 {
			p.pause()
		}
		waited += min(time.Since(start), longestStep)
		if now := left(); now != before {
			before, waited = now, 0
		}
	}
	return true
}

// pause leaves the lane to other threads for a moment.
func (p *path) pause() {
	p.lock.Unlock()
	defer p.lock.Lock()
	pause := unix.NsecToTimespec(int64(drainPause))
	_ = unix.Nanosleep(&pause, nil) // waking early does no harm
}
