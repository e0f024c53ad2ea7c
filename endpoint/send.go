package endpoint

import (
	"slices"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

// SendComm is the sending end of a connection. Calls to Send and Test must not
// overlap each other or Close.
type SendComm struct {
	comm
	requests  requests[flow.Send]
	createdAt time.Time
	quiet     []*path // the slow timer's, kept for its room
	metered   []*path // likewise

	// Guarded by the comm's lock.
	flow     flow.Sender
	router   *route.Router // nil until the receiver's terms have come
	bulk     bulk
	ack      wire.AckMsg
	lastPath uint32
}

// Send posts data, which lies in buffer, to the next receive with this tag.
func (s *SendComm) Send(buffer *Buffer, data []byte, tag int32) (Request, error) {
	if len(data) > wire.MaxTransfer {
		return NoRequest, s.describe(fault.Usage.Errorf("a send of %d bytes is over the limit of %d", len(data), wire.MaxTransfer))
	}
	if err := s.check(buffer, data); err != nil {
		return NoRequest, err
	}
	s.leaveFastPath()
	if id, request := s.requests.take(flow.MaxSends); request != nil {
		s.lanes.Attend()
		if next, toDial := s.start(request, buffer.memory(), data, tag); next != refuse {
			switch next {
			case pollNow:
				s.lanes.Poll()
			case postLater:
				s.lanes.WillPoll()
			default:
				s.lanes.Post()
			}
			for _, p := range toDial {
				s.dial(p)
			}
			return id, nil
		}
		s.requests.put(id)
	}
	s.lanes.Poll()
	return NoRequest, s.failure.Load()
}

// nextStep is what Send does once the comm is unlocked.
type nextStep uint8

const (
	refuse nextStep = iota
	postNow
	pollNow   // its grant may wait in the completion queue
	postLater // with the next poll, as the NIC has work until then, so that sends share a doorbell
)

func (s *SendComm) nextStepLocked(request *flow.Send) nextStep {
	const keepsBusy = 2
	switch p := s.primary; {
	case p == nil || !p.rail.Info.Offloads || request.Done():
		return postNow
	case p.pieces >= keepsBusy:
		return postLater
	case !s.flow.IsWriting():
		return pollNow
	}
	return postNow
}

// start returns the bulk paths that the send cannot do without.
func (s *SendComm) start(request *flow.Send, buffer *mr.Buffer, data []byte, tag int32) (next nextStep, toDial []*path) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.life.isOpen() {
		return refuse, nil
	}
	if err := s.flow.Send(request, buffer, data, tag); err != nil {
		s.failLocked(err)
	}
	s.scheduleLocked()
	if s.armLocked(slow); s.bulk.streams {
		toDial = s.newBulkPathsLocked()
	}
	return s.nextStepLocked(request), toDial
}

// Test returns a send's size once its data may be overwritten.
func (s *SendComm) Test(id Request) (size int, done bool, err error) {
	s.stopFastPath()
	request, err := s.requests.get(id)
	if err != nil {
		return 0, false, err
	}
	if s.flow.Corked() {
		s.locked(func() {
			s.flow.Uncork()
			s.scheduleLocked()
		})
		s.lanes.Post()
	}
	if !request.Done() {
		s.lanes.Poll()
		// A request may complete up to the moment that the failure is set.
		if failure := s.failure.Load(); !request.Done() {
			return 0, false, failure
		}
	}
	size = request.Size()
	if s.requests.put(id); s.requests.isIdle() {
		s.tryFastPath()
	}
	return size, true, nil
}

// Close discards unfinished sends. Finished ones still arrive.
func (s *SendComm) Close() error { return s.close() }

// scheduleLocked follows each call into the flow, and has its work posted.
func (s *SendComm) scheduleLocked() {
	work := s.flow.TakeWork()
	if s.doLocked(work, fast); work&flow.Reset != 0 {
		s.resetLocked()
	}
	for s.flow.NeedsCut() {
		if s.bulk.want() {
			s.armLocked(fast)
		}
		if sh := s.bulk.shares; sh != nil {
			sh.sample.Count(s.flow.HasPieces())
		}
		s.schedulePathsLocked(s.flow.Cut(s.bulk.width(), s.bulk.minPiece, s.bulk.maxPiece))
	}
}

// schedulePathsLocked schedules a free path for each piece. Busy ones come back
// for more by themselves.
func (s *SendComm) schedulePathsLocked(pieces int) {
	paths, turn := s.paths, s.bulk.nextTurn()
	if workers := s.bulk.workersUp; workers > 1 && workers == len(paths)-1 && pieces == 1 && len(s.device.rails) == 1 {
		// Waking another worker takes longer than waiting for one of these.
		paths = paths[:1+workers/2]
	}
	if s.bulk.takesTurns {
		pieces = s.scheduleInTurnLocked(pieces, turn)
	}
	for _, idleOnly := range [...]bool{true, false} {
		for i := 0; i < len(paths) && pieces > 0; i++ {
			p := paths[(turn+i)%len(paths)]
			if s.takesPieceLocked(p) && !p.conn.Scheduled() && (!idleOnly || !p.conn.Lane().IsPosting()) {
				p.conn.Schedule()
				pieces--
			}
		}
	}
}

// scheduleInTurnLocked schedules, on each route, the path whose last turn is longest ago.
// It returns how many pieces are left.
func (s *SendComm) scheduleInTurnLocked(pieces, turn int) int {
	routes := s.bulk.routes
	for i := 0; i < len(routes) && pieces > 0; i++ {
		on := &routes[(turn+i)%len(routes)]
		var next *path
		for _, p := range s.paths {
			isThere := p.timing.Route.Local == on.Local && p.timing.Route.Remote == on.Remote
			if isThere && (next == nil || p.turn < next.turn) && !p.conn.Scheduled() && s.takesPieceLocked(p) {
				next = p
			}
		}
		if next != nil {
			next.turn, pieces = turn, pieces-1
			next.conn.Schedule()
		}
	}
	return pieces
}

// carriesLocked reports whether p is for pieces. NCCL's thread copies only while no worker can.
func (s *SendComm) carriesLocked(p *path) bool {
	forPieces := p.purpose == route.Bulk || p.purpose == route.Primary && !s.bulk.streams
	return forPieces && p.state == up && (s.bulk.workersUp == 0 || p.leftToWorker())
}

// takesPieceLocked reports whether p may carry one more.
func (s *SendComm) takesPieceLocked(p *path) bool {
	return p.pieces < p.rail.Info.WriteDepth && s.carriesLocked(p) && (p.gauge == nil || !s.isHeldBackLocked(p))
}

// yieldsLocked keeps the first path that is served from taking a whole message. A
// busy path leaves the next piece to a less busy one that is scheduled, and looks
// again when its own piece completes.
func (s *SendComm) yieldsLocked(p *path) bool {
	return p.pieces > 0 && slices.ContainsFunc(s.paths, func(other *path) bool {
		return other.pieces < p.pieces && other.conn.Scheduled() && s.takesPieceLocked(other)
	})
}

func (s *SendComm) nextLocked(p *path, op *flow.Op) (bool, error) {
	if p.owesProbe {
		p.owesProbe = false
		return true, p.encode(op, &wire.DataMsg{Kind: wire.Probe})
	}
	if p.state == up && p.purpose == route.Primary {
		if s.flow.NextSmall(op) {
			s.counters.addBytes(p.rail, len(op.Data)-wire.HeaderSize)
			return true, nil
		}
		if s.flow.HasReady() {
			return true, p.encode(op, new(s.flow.NextReady()))
		}
	}
	if !s.flow.HasPieces() {
		return false, nil
	}
	if !s.takesPieceLocked(p) || s.yieldsLocked(p) {
		if p.gauge != nil && s.isHeldBackLocked(p) {
			s.passOnLocked() // it may have been scheduled for this piece
		}
		return false, nil
	}
	if p.streamer != nil {
		s.flow.NextPlaced(op)
	} else {
		s.flow.NextWrite(op, p.target)
		s.timePieceLocked(p, op)
	}
	if p.pieces++; p.gauge != nil {
		s.bookLocked(p, len(op.Data))
	}
	s.counters.addBytes(p.rail, len(op.Data))
	return true, nil
}

// encode makes op a message with no payload.
func (p *path) encode(op *flow.Op, message *wire.DataMsg) error {
	slot, err := p.rail.pool.Take(wire.HeaderSize)
	if err == nil {
		op.SetMessage(message.Key, slot, message.Encode(slot.Space))
	}
	return err
}

func (s *SendComm) retireLocked(p *path, held flow.Hold, completed bool) {
	if !held.IsPiece() {
		held.ReleaseMessage()
		return
	}
	// After a reset the receiver may stop its pair before it has seen the piece, so Resume decides.
	if completed && p.rail.Info.Offloads && p.state == up && s.flow.ConfirmPiece(held) && s.router.InOutage() {
		s.router.Progress()
	}
	if p.pieces--; p.gauge != nil && p.gauge.stopwatch != nil {
		p.gauge.stopwatch.Delivered(s.engine.now())
	}
	p.timeRetiredLocked(held, completed)
	if s.flow.RetirePiece(held, completed); completed {
		if p.timing.Heard(); s.flow.HasPieces() {
			p.conn.Schedule()
		}
	}
}

func (s *SendComm) handleDataLocked(p *path, event *transport.Event) error {
	if event.Kind == transport.Landed {
		return wire.ProtocolErrorf("a write to a sender")
	}
	if err := s.ack.Decode(event.Message); err != nil {
		return wire.ProtocolErrorf("%v", err)
	}
	if p.timing.Heard(); p.state == dialing {
		s.pathUpLocked(p)
		s.gaugeLocked(p)
	}
	if s.router.InOutage() && s.flow.IsProgress(&s.ack) {
		s.router.Progress()
	}
	if len(s.ack.Done) > 0 {
		s.warnOfShortfallLocked()
		s.timeAckLocked()
	}
	err := s.flow.HandleAck(&s.ack)
	s.scheduleLocked()
	return err
}

func (s *SendComm) usesLocked(b *mr.Buffer) bool { return s.flow.Uses(b) }

// closeLocked sends the unacknowledged copies by the control channel, so they
// arrive whatever has become of the paths.
func (s *SendComm) closeLocked(*wire.Close) bool {
	leftovers := s.flow.Close()
	if peers := s.life.peerClose; peers != nil && peers.Fault == nil {
		return false
	}
	for _, message := range leftovers {
		s.conversation.Send(message)
	}
	return len(leftovers) > 0
}

func (s *SendComm) finishLocked() error {
	if s.router != nil {
		s.routeLocked(func(*route.Health, time.Time) { s.router.Close() })
	}
	s.flow.Finish(s.life.peerClose)
	return nil
}
