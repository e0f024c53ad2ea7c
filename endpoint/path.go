package endpoint

// A path at work: it pulls operations from its comm and posts them, and hands its
// lane's events to the comm. path_setup.go has its opening, failure and close.

import (
	"errors"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

type pathState uint8

const (
	dialing  pathState = iota // until each end has heard the other
	up                        // it carries traffic
	dropping                  // given up in good order; the peer closes first
	down
)

// path is one comm's connection over one lane.
type path struct {
	conn       poll.Conn
	comm       *comm
	rail       *rail
	laneNumber int
	number     uint32 // its name in the comm's conversation
	purpose    route.Purpose
	byStandby  bool // either end is on one
	backend    transport.Path
	// The back end again, where it has these abilities.
	submitter transport.Submitter
	streamer  transport.Streamer
	meter     transport.Meter
	inliner   transport.Inliner

	// Guarded by the lane's lock.
	staged   flow.Op        // entered in the ledger, and not yet taken by the back end
	stagedID transport.OpID // zero if there is none
	inlined  transport.OpID // taken inline, and retired when the comm is next locked
	acks     flow.Acks

	// Guarded by the comm's lock.
	state     pathState
	upSince   time.Time
	address   string
	ledger    poll.Ledger[flow.Hold]
	answered  bool // the receiver has made its end
	owesProbe bool // or the reply to one
	transit   transit
	fast      *fastPath // nil until one is first tried

	// The receiver's, under the comm's lock too.
	expects   bool // it brings every send, as one piece if that fits, and wants to know of each
	wroteGPU  bool // a piece has landed in GPU memory
	stream    flow.Stream
	resumeDue bool

	// The sender's, under the comm's lock too.
	timing *route.Path
	epoch  uint32
	target int // which of a grant's targets it writes to
	pieces int // in the ledger
	turn   int // the last in which it was offered one
	kernel transport.PathStats
	gauge  *gauge // nil unless several routes share the pieces
}

// leftToWorker reports whether the path is a worker's, and not one that the comm's callers serve.
func (p *path) leftToWorker() bool { return p.purpose == route.Bulk && p.laneNumber != poll.CallerLane }

func (p *path) probeLocked() {
	p.owesProbe = true
	p.conn.Schedule()
}

func (p *path) resumeLocked() {
	if p.stream.Resume() {
		p.resumeDue = true
		p.conn.Schedule()
	}
}

// Pump implements poll.Handler. It posts until the comm has nothing more for this
// path, or the back end has no room.
func (p *path) Pump() (moved bool) {
	for p.stagedID != 0 || p.stage() {
		err := p.post(&p.staged)
		if errors.Is(err, transport.ErrBusy) {
			p.conn.Schedule()
			break
		}
		if p.stagedID, moved = 0, true; err != nil {
			p.HandleEvent(&transport.Event{Kind: transport.Down, Err: err})
		}
	}
	if moved && p.submitter != nil {
		if err := p.submitter.Submit(); err != nil {
			p.HandleEvent(&transport.Event{Kind: transport.Down, Err: err})
		}
	}
	if p.stagedID == 0 {
		p.acks.Posted()
	}
	return moved
}

func (p *path) stage() bool {
	c, op := p.comm, &p.staged
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.inlined != 0 {
		held, _ := p.ledger.Retire(p.inlined)
		p.inlined = 0
		held.ReleaseMessage()
	}
	if p.resumeDue {
		p.resumeDue = false
		p.streamer.Resume()
	}
	if c.life.isSealed() || p.state > up || p.ledger.Full() {
		return false
	}
	found, err := c.role.nextLocked(p, op)
	if err != nil {
		c.failLocked(err)
		return false
	}
	if found {
		p.stagedID = p.ledger.Enter(op.Hold, op.Key, len(op.Data))
		c.armLocked(slow)
	}
	return found
}

func (p *path) post(op *flow.Op) error {
	if op.IsPiece() && p.streamer != nil {
		return p.streamer.Stream(p.stagedID, &op.Piece, op.Data)
	}
	if len(op.Data) == 0 {
		return p.backend.Write(p.stagedID, nil, nil, op.Target, op.ID)
	}
	region, err := op.Memory.Ready(p.rail.Rail)
	switch {
	case err != nil && p.purpose == route.Probe && !errors.Is(err, transport.ErrBusy):
		return transport.Permanent(err) // the comm's own memory would fare no better
	case err != nil:
		return err
	case op.IsPiece():
		return p.backend.Write(p.stagedID, op.Data, region, op.Target, op.ID)
	case p.inliner != nil && len(op.Data) <= p.inliner.InlineLimit():
		if err = p.inliner.SendInline(op.Data); err == nil {
			p.inlined = p.stagedID
		}
		return err
	}
	return p.backend.Send(p.stagedID, op.Data, region)
}

// HandleEvent implements poll.Handler.
func (p *path) HandleEvent(event *transport.Event) {
	c := p.comm
	c.mu.Lock()
	defer c.mu.Unlock()
	// The peer's Close may overtake the event of a send that is done.
	if c.life.isSealed() && (event.Kind != transport.Landed || !p.rail.Info.Offloads || c.life.failedHere) {
		return
	}
	var err error
	switch event.Kind {
	case transport.Up:
		p.probeLocked()
	case transport.Down:
		p.failLocked(event.Err)
	case transport.Completed:
		err = p.completeLocked(event.Op)
	case transport.Confirmed:
		err = p.completeLocked(p.confirmedOp())
	case transport.Received, transport.Landed:
		err = c.role.handleDataLocked(p, event)
	}
	if err != nil {
		c.failLocked(err)
	}
}

// Place implements transport.Placer.
func (p *path) Place(piece *wire.Piece) []byte {
	r, _ := p.comm.role.(*RecvComm)
	r.mu.Lock()
	defer r.mu.Unlock()
	// A path that is given up may stay open for a while, and the CPU must not touch GPU memory.
	if r.life.isSealed() || r.device.isStandby(p.rail) && r.buffers.HoldsGPUMemory() {
		return nil
	}
	into, err := r.flow.Place(&p.stream, piece)
	if r.doLocked(r.flow.TakeWork(), slow); err != nil {
		r.failLocked(err)
	}
	if into != nil && piece.Total >= leastTimed {
		p.beginTransitLocked(len(into))
	}
	return into
}

func (p *path) completeLocked(id transport.OpID) error {
	wasFull := p.ledger.Full()
	held, known := p.ledger.Retire(id)
	if !known {
		return fault.System.Errorf("%s reported a completion that is unknown or came twice (%s); comm %d has %s",
			p.rail.Info.Name, p.ledger.Name(id), p.comm.number, p.ledger.String())
	}
	if p.comm.role.retireLocked(p, held, true); wasFull {
		p.conn.Schedule()
	}
	return nil
}
