package endpoint

// A send goes one of two ways.
//
// A small one, given credit, is copied and is done at once. The copy is kept
// until the receiver reports that it has the message.
//
// Any other waits for its grant, is cut into pieces that the paths write
// straight into the buffer, and is done when the receiver says that all have
// landed. If no grant comes it is announced, since a small receive sends none
// unasked.

import (
	"slices"
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

// SendComm is the sending end of a connection. Calls to Send and Test must not
// overlap each other or Close.
type SendComm struct {
	comm
	requests requests[send]

	// Guarded by the comm's mutex.
	sequences sequences
	waiting   matchQueue[*send]      // for a grant or for credit
	starved   int                    // how many of those are small
	grants    matchQueue[wire.Grant] // for a send
	writing   matchQueue[*send]      // granted, and not yet done
	cutting   queue[*send]           // those of writing with pieces to post
	announce  queue[wire.DataMsg]
	copies    copies
	bulk      bulk
	report    wire.AckMsg

	lastWasSmall bool
	holdback     holdback

	routes      []route
	peerWorkers int
	lastNumber  uint32 // of a path
	obstacles
	news routeNews
	recovery
	liveness
}

type send struct {
	progress
	comm   *SendComm
	key    wire.Key
	buffer *Buffer
	data   []byte

	announced, wasGranted bool
	waited                bool // through a tending, in its present queue
	stalled               time.Duration
	since                 time.Time // see dateWaits

	grant     wire.Grant
	pieceSize int
	cut       int // bytes handed to paths
	inFlight  int // pieces whose completion is to come
	arrived   bool
}

// Send posts data, which lies in buffer, to the next receive with this tag.
func (s *SendComm) Send(buffer *Buffer, data []byte, tag int32) (Request, error) {
	if len(data) > wire.MaxTransfer {
		return NoRequest, s.describe(fault.Usage.Errorf("a send of %d bytes is over the limit of %d", len(data), wire.MaxTransfer))
	}
	if err := s.check(buffer, data); err != nil {
		return NoRequest, err
	}
	if len(data) >= s.directFrom && len(data) <= wire.MaxSmall {
		s.poll() // its grant may have come
	}
	id, r := s.requests.take(maxSends)
	if r != nil {
		if s.accept(r, buffer, data, tag) {
			s.post()
			return id, nil
		}
		s.requests.put(id)
	}
	s.poll()
	return NoRequest, s.failure.Load()
}

// Test returns a send's size once its data may be overwritten.
func (s *SendComm) Test(id Request) (size int, done bool, err error) {
	r, err := s.requests.get(id)
	if err != nil {
		return 0, false, err
	}
	if s.holdback.holding {
		s.locked(s.letGo)
		s.post()
	}
	if done, err = s.await(&r.progress, &s.failure); done {
		size = len(r.data)
		s.requests.put(id)
	}
	return size, done, err
}

// Close discards unfinished sends. Finished ones still arrive.
func (s *SendComm) Close() error { return s.close() }

func (s *SendComm) accept(r *send, buffer *Buffer, data []byte, tag int32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.saidClose || s.verdict != nil {
		return false
	}
	r.comm, r.key, r.buffer, r.data = s, s.sequences.next(tag), buffer, data
	r.announced, r.wasGranted, r.waited, r.stalled = false, false, false, 0
	r.since = time.Time{}
	r.pending.Store(1)

	hold := s.holdsBack(len(data))
	s.letGo()
	grant, granted := s.grants.take(r.key)
	switch small := s.isSmall(r); {
	case granted && len(data) > int(grant.Size):
		s.fail(oversized(r.key, len(data), int(grant.Size)))
	case granted && len(data) >= s.directFrom:
		s.start(r, &grant)
	case small && s.starved == 0 && s.copies.hasCredit(len(data)):
		s.keepCopy(r)
		if s.holdback.holding = hold; hold {
			s.watch(quick) // in case no call follows
		} else {
			s.schedulePrimary()
		}
	case granted:
		s.start(r, &grant)
	default:
		s.waiting.add(r.key, r)
		if small {
			s.starved++
		}
		// With one tag, credit comes back as surely as the receive is posted.
		// After small sends, the receiver may have stopped granting unasked.
		if small && len(s.sequences) > 1 || !small && s.lastWasSmall {
			s.announceSend(r)
		}
		s.watch(quick)
	}
	s.watch(slow)
	s.lastWasSmall = s.isSmall(r) && s.smallLimit > 0
	return true
}

func (s *SendComm) isSmall(r *send) bool { return len(r.data) <= s.smallLimit }

func (s *SendComm) sendSmall(r *send) {
	s.keepCopy(r)
	s.schedulePrimary()
}

func (s *SendComm) keepCopy(r *send) {
	if err := s.copies.add(s.device.rails[0].pool, r.key, r.data); err != nil {
		s.fail(err)
		return
	}
	s.tally.copiedAt = time.Time{}
	r.pending.Store(0)
}

func (s *SendComm) announceSend(r *send) {
	r.announced = true
	s.announce.push(wire.DataMsg{Kind: wire.ReadyToSend, Key: r.key, Number: uint32(len(r.data))})
	s.schedulePrimary()
}

// tendWaiting sends what was held back, and announces sends that have waited a
// whole period. Most get their grant long before, and so cost no message.
func (s *SendComm) tendWaiting() {
	if s.copies.posted < s.copies.kept.len() {
		s.schedulePrimary()
	}
	for w := range s.waiting.all() {
		switch r := w.value; {
		case r.announced:
		case r.waited:
			s.announceSend(r)
		default:
			r.waited = true
			s.watch(quick)
		}
	}
}

func (s *SendComm) landed(*path, wire.PieceID, int) error { return breach("a write to a sender") }

func (s *SendComm) next(p *path, op *operation) (bool, error) {
	switch {
	case p.owesHello:
		p.owesHello = false
		return true, op.carry(p, &wire.DataMsg{Kind: wire.Probe})
	case p.state != up:
		return false, nil
	case p.purpose == primaryPath && s.copies.next(op):
		return true, nil
	case p.purpose == primaryPath && s.announce.len() > 0:
		parcel := s.announce.pop()
		return true, op.carry(p, &parcel)
	}
	return s.nextPiece(p, op), nil
}

// carry makes op a message with no payload.
func (op *operation) carry(p *path, parcel *wire.DataMsg) (err error) {
	if op.slot, err = p.lane.rail.pool.Take(wire.HeaderSize); err == nil {
		op.key, op.data = parcel.Key, parcel.Encode(op.slot.Space)
	}
	return err
}

func (s *SendComm) uses(b *Buffer) bool {
	for _, sends := range []*matchQueue[*send]{&s.waiting, &s.writing} {
		for w := range sends.all() {
			if b == nil || w.value.buffer == b {
				return true
			}
		}
	}
	return false
}

// farewell sends the unacknowledged copies by the control channel, so they
// arrive whatever has become of the paths.
func (s *SendComm) farewell(*wire.Close) bool {
	if s.peerClose != nil && s.peerClose.Fault == nil {
		return false
	}
	for kept := range s.copies.kept.all() {
		s.conversation.Send(wire.Message{Leftover: slices.Clone(kept.value.message)})
	}
	return s.copies.kept.len() > 0
}

func (s *SendComm) fenced(*path, error) {}

func (s *SendComm) lostLink() {}

func (s *SendComm) settle(peers *wire.Close) {
	s.tellOfFailure("The connection ended before another route came up")
	for s.writing.len() > 0 {
		r := s.writing.pop().value
		if peers != nil && r.cut == len(r.data) && !slices.Contains(peers.Unfinished, r.key) {
			r.pending.Store(0)
		}
	}
	s.waiting, s.cutting = matchQueue[*send]{}, queue[*send]{}
	s.copies.discard()
}
