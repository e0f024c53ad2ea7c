package endpoint

import (
	"go.uber.org/atomic"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

// RecvComm is the receiving end of a connection. Calls to Receive, Flush and Test
// must not overlap each other or Close.
type RecvComm struct {
	comm
	requests requests[flow.Receive]
	flushes  requests[atomic.Int32] // each counts its unfinished reads
	flusher  *mr.Flusher

	// Guarded by the comm's lock.
	flow    flow.Receiver
	epoch   uint32  // of the sender's last Reset
	targets []*rail // the rails that grants name
	ack     wire.AckMsg
}

// Posting is one buffer of a receive.
type Posting struct {
	Buffer *Buffer
	Data   []byte
	Tag    int32
}

// Receive posts a group of buffers, each for the next send with its tag.
func (r *RecvComm) Receive(group []Posting) (Request, error) {
	if len(group) == 0 || len(group) > MaxGroup {
		return NoRequest, r.describe(fault.Internal.Errorf("a receive of %d buffers; 1 to %d are allowed", len(group), MaxGroup))
	}
	for i := range group {
		if err := r.check(group[i].Buffer, group[i].Data); err != nil {
			return NoRequest, err
		}
	}
	r.leaveFastPath()
	id, request := r.requests.take(flow.MaxRequests)
	if request == nil {
		r.lanes.Poll()
		return NoRequest, nil
	}
	r.lanes.Attend()
	r.start(request, group)
	// Grants go with the next poll, and so share a message.
	r.lanes.WillPoll()
	return id, nil
}

func (r *RecvComm) start(request *flow.Receive, group []Posting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request.Start(len(group))
	for i := range group {
		if err := r.flow.Post(request, group[i].Buffer.memory(), group[i].Data, group[i].Tag); err != nil {
			if r.failLocked(err); r.life.state == finished {
				// The peer has closed, but that is not why this receive fails.
				r.failure.Store(r.describe(err))
			}
		}
	}
	r.doLocked(r.flow.TakeWork()|flow.StartTimer, slow)
}

// Test reports whether a receive or a flush is done. For a receive it fills the
// start of sizes with the bytes that each buffer got, and returns their count.
func (r *RecvComm) Test(id Request, sizes *[MaxGroup]int32) (count int, done bool, err error) {
	if id&flushRequest != 0 {
		done, err = r.testFlush(id &^ flushRequest)
		return 0, done, err
	}
	r.stopFastPath()
	request, err := r.requests.get(id)
	if err != nil {
		return 0, false, err
	}
	if !request.Done() {
		r.lanes.Poll()
		// A request may complete up to the moment that the failure is set.
		if failure := r.failure.Load(); !request.Done() {
			return 0, false, failure
		}
	}
	if request.Flushes.Load() != 0 {
		if done, err = r.awaitReads(&request.Flushes); !done {
			return 0, false, err
		}
	}
	count = request.Sizes(sizes)
	if r.requests.put(id); r.requests.isIdle() {
		r.tryFastPath()
	}
	return count, true, nil
}

// Close discards unfinished receives and messages that nobody asked for.
func (r *RecvComm) Close() error {
	r.closeLocal() // so that nothing lands, and asks for a read, after the loops are gone
	r.warn(r.flusher.Abort(nil))
	r.locked(r.flow.DropParked)
	return r.close()
}

func (r *RecvComm) handleDataLocked(p *path, event *transport.Event) (err error) {
	if event.Kind == transport.Landed {
		err = r.handlePieceLocked(p, event)
	} else {
		err = r.handleMessageLocked(p, event.Message)
	}
	if work := r.flow.TakeWork(); work != 0 {
		r.doLocked(work, slow)
	}
	// The path that brought a last piece acknowledges it, on its own thread.
	if p.acks.Due() {
		p.conn.Schedule()
	}
	return err
}

func (r *RecvComm) handlePieceLocked(p *path, event *transport.Event) error {
	if r.counters.addBytes(p.rail, event.Length); p.streamer != nil {
		p.endTransitLocked(p.transit.pending, true)
		return r.flow.HandlePlaced(&p.stream, &p.acks)
	}
	b, err := r.flow.HandlePiece(event.Piece, event.Length, &p.acks)
	if err != nil {
		return fault.System.Errorf("on comm %d, %s reported %w", r.number, p.rail.Info.Name, err)
	}
	if event.Length > 0 && b.Buffer.Memory.GPU {
		r.noteGPUWriteLocked(p, b)
	}
	if p.rail.Info.Offloads {
		r.flow.AckLater(&p.acks)
	}
	return nil
}

// drainLocked follows the close of a path. It counts the pieces that no poll has
// brought, as their sends may be done.
func (r *RecvComm) drainLocked(p *path) {
	if !p.rail.Info.Offloads || r.life.failedHere {
		return
	}
	for _, event := range p.backend.(transport.Drainer).Drain() {
		if err := r.handleDataLocked(p, &event); err != nil {
			r.failLocked(err)
			return
		}
	}
}

func (r *RecvComm) handleMessageLocked(p *path, encoded []byte) error {
	var message wire.DataMsg
	if err := message.Decode(encoded); err != nil {
		return wire.ProtocolErrorf("%v", err)
	}
	switch message.Kind {
	case wire.Small:
		r.counters.addBytes(p.rail, len(message.Payload))
		return r.flow.HandleSmall(&message)
	case wire.ReadyToSend:
		return r.flow.HandleReady(message.Key, int(message.Number))
	}
	if p.state == dialing {
		p.comeUpLocked()
	}
	p.probeLocked()
	return nil
}

// nextLocked composes one message of all that p owes the sender.
func (r *RecvComm) nextLocked(p *path, op *flow.Op) (bool, error) {
	primary, ack := p.purpose == route.Primary, &r.ack
	if owes := p.owesProbe || p.acks.Due() || primary && r.flow.AckDue(); !owes || p.state != up {
		return false, nil
	}
	p.owesProbe = false
	about := r.flow.NextAck(ack, &p.acks, &p.stream, primary, len(r.targets))
	for i := range ack.Grants {
		if err := r.fillTargetsLocked(p, &ack.Grants[i]); err != nil {
			return false, err
		}
	}
	slot, err := p.rail.pool.Take(ack.Room())
	if err == nil {
		op.SetMessage(about, slot, ack.Encode(slot.Space))
	}
	return true, err
}

func (r *RecvComm) fillTargetsLocked(p *path, grant *wire.Grant) error {
	b := r.flow.Granted(grant)
	if len(b.Data) == 0 {
		return nil
	}
	offset, _ := sys.Offset(b.Buffer.Memory.Bytes, b.Data)
	for i, rail := range r.targets {
		region, err := b.Buffer.On(rail.Rail)
		if err != nil {
			return err
		}
		grant.Targets[i] = region.Target()
		grant.Targets[i].Address += offset
		if p.expects && rail == p.rail && len(b.Data) <= wire.MaxPiece {
			p.backend.(transport.Expecter).Expect(wire.NewPieceID(grant.Buffer, 0, true), b.Data, region)
		}
	}
	return nil
}

func (r *RecvComm) retireLocked(_ *path, held flow.Hold, _ bool) { held.ReleaseMessage() }

func (r *RecvComm) onTimer(period) {
	r.locked(func() {
		r.flow.DateWaits(r.engine.now())
		r.flow.OnTimer()
		r.doLocked(r.flow.TakeWork(), slow)
		// A paused path reads no probe, and so speaks unasked.
		for _, p := range r.paths {
			if p.stream.Paused() {
				p.probeLocked()
				r.armLocked(slow)
			}
		}
	})
}

func (r *RecvComm) usesLocked(b *mr.Buffer) bool { return r.flow.Uses(b) }

// isExposed reports whether the sender may still be writing through p.
func (r *RecvComm) isExposed(p *path) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return p.wasUp() && p.state != dropping && r.flow.AwaitsWrites()
}

func (r *RecvComm) closeLocked(closing *wire.Close) (needed bool) {
	closing.Receives, needed = r.flow.Close()
	return needed
}

func (r *RecvComm) finishLocked() error { return r.flow.Finish() }
