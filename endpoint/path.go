package endpoint

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

type pathState uint8

const (
	dialing  pathState = iota // until each end has heard the other
	up                        // it carries traffic
	dropping                  // given up in good order; the peer closes first
	down
)

type purpose uint8

const (
	primaryPath purpose = iota // carries the comm's messages
	bulkPath                   // carries pieces and their acknowledgements
	scoutPath                  // only shows that a failed route works again
)

// path is one comm's route over one lane.
type path struct {
	comm    *comm
	lane    *lane
	id      transport.PathID
	number  uint32 // its name in the comm's conversation
	purpose purpose
	route   route // known to the sender only
	// byStandby says that either end is on a standby.
	byStandby bool
	backend   transport.Path
	// submitter is the back end again, if it batches.
	submitter transport.Submitter

	scheduled atomic.Bool

	// Guarded by the lane's mutex.
	closed   bool
	staged   operation // entered in the ledger, and not yet taken by the back end
	isStaged bool
	settles  []*receive // complete once their acknowledgements are posted

	// Guarded by the comm's mutex.
	state           pathState
	address         string
	ledger          ledger
	target          int           // which of a grant's targets it writes to
	wroteGPU        bool          // a piece of its has landed in GPU memory
	answered        bool          // the receiver has made its end
	waited, timeout time.Duration // since then, while dialing
	heard           bool          // since it was last tended
	silence         time.Duration // since it was probed
	dialedAt        time.Time
	upSince         time.Time
	owesHello       bool // a greeting, or the reply to one
	ruledOut        bool // the receiver knows that its route would fail again
	landed          []*destination
}

// leftToWorker reports whether the comm's callers never poll for this path.
func (p *path) leftToWorker() bool { return p.purpose == bulkPath && p.lane.worker }

func (p *path) schedule() { p.lane.schedule(p) }

// pump posts the comm's work until it has none for this path or the back end
// has no room. It reports whether anything was posted.
func (p *path) pump() (moved bool) {
	for !p.closed && (p.isStaged || p.stage()) {
		err := p.post(&p.staged)
		if errors.Is(err, transport.ErrBusy) {
			p.schedule()
			break
		}
		p.isStaged, moved = false, true
		if err != nil {
			p.handle(&transport.Event{Kind: transport.Down, Err: err})
		}
	}
	if moved && p.submitter != nil {
		if err := p.submitter.Submit(); err != nil {
			p.handle(&transport.Event{Kind: transport.Down, Err: err})
		}
	}
	if !p.isStaged {
		p.settle()
	}
	return moved
}

func (p *path) stage() bool {
	c := p.comm
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed || p.state > up || p.ledger.full() {
		return false
	}
	p.staged = operation{}
	found, err := c.role.next(p, &p.staged)
	if err != nil {
		c.fail(err)
		return false
	}
	if found {
		p.ledger.enter(&p.staged)
		p.countPosted(&p.staged)
		p.isStaged = true
		c.watch(slow)
	}
	return found
}

func (p *path) post(op *operation) error {
	if op.send == nil {
		region, err := op.slot.Slab.on(p.lane.rail)
		if err != nil {
			return err
		}
		return p.backend.Send(op.id, op.data, region)
	}
	region, err := op.send.buffer.on(p.lane.rail)
	if err != nil {
		return err
	}
	return p.backend.Write(op.id, op.data, region, op.target, op.notice)
}

// settle completes the receives whose acknowledgements have been posted.
func (p *path) settle() {
	for _, r := range p.settles {
		r.pending.Dec()
	}
	p.settles = p.settles[:0]
}

// handle gives an event to the path's comm.
func (p *path) handle(event *transport.Event) {
	c := p.comm
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return
	}
	var err error
	switch event.Kind {
	case transport.Up:
		p.owesHello = true
		p.schedule()
	case transport.Down:
		c.pathDown(p, event.Err)
	case transport.Completed:
		err = p.complete(event.Op)
	case transport.Received:
		err = c.role.received(p, event.Message)
	case transport.Landed:
		err = c.role.landed(p, event.Piece, event.Length)
	}
	if err != nil {
		c.fail(err)
	}
}

func (p *path) complete(id transport.OpID) error {
	wasFull := p.ledger.full()
	piece, known := p.ledger.retire(id)
	if !known {
		return fault.System.Errorf("%s reported a completion that is unknown or came twice (%s); %s",
			p.lane.rail.info.Name, p.ledger.name(id), p.outstanding())
	}
	if piece != nil {
		p.heard, piece.stalled = true, 0
		piece.retirePiece()
	}
	if wasFull || piece != nil && piece.comm.hasPieces() {
		p.schedule()
	}
	return nil
}

func (p *path) outstanding() string {
	oldest, bytes := p.ledger.oldest()
	if oldest == nil {
		return fmt.Sprintf("comm %d has 0 bytes outstanding on that path", p.comm.number)
	}
	return fmt.Sprintf("comm %d has %d bytes outstanding in %d operations, the oldest for %v",
		p.comm.number, bytes, p.ledger.open(), oldest.key)
}

// close fences the path and writes off what it had posted. The caller holds no
// lock.
func (p *path) close() (err error) {
	l, c := p.lane, p.comm
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.closed || c.engine.halted.Load() {
		return nil
	}
	p.closed = true
	delete(l.paths, p.id)
	if err = errors.Join(p.fence(), p.backend.Close()); err != nil {
		err = fmt.Errorf("a data connection could not be fenced: %w", err)
	}
	p.settle()

	c.mu.Lock()
	defer c.mu.Unlock()
	p.state = down
	for _, d := range p.landed {
		d.receive.pending.Dec()
	}
	p.landed = nil
	for i := range p.ledger.entries {
		if piece, _ := p.ledger.retire(p.ledger.entries[i].id); piece != nil {
			piece.retirePiece()
		}
	}
	c.paths = slices.DeleteFunc(c.paths, func(other *path) bool { return other == p })
	c.role.fenced(p, err)
	return err
}

// fence stops a peer's writes where closing the path would not.
func (p *path) fence() error {
	sharer, shared := p.backend.(transport.Sharer)
	if !shared {
		return nil
	}
	var exposed bool
	p.comm.locked(func() { exposed = p.wasUp() && p.state != dropping && p.comm.role.awaitsWrites() })
	if !exposed {
		return nil
	}
	return sharer.Fence()
}

func (p *path) wasUp() bool { return !p.upSince.IsZero() }
