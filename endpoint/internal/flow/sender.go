package flow

import (
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/internal/mr"
	"weft/internal/wire"
)

// Send is one send request.
type Send struct {
	// pending is how its end reaches NCCL without a lock. Whoever clears it must
	// not touch the request afterwards.
	pending atomic.Int32
	progress
	grant wire.Grant
	// slot has room for a copy. It holds the data of a Send that isCopy, which stands for one that is done.
	slot   *mr.Slot
	isCopy bool
}

// progress is how far a send has got.
type progress struct {
	key    wire.Key
	buffer *mr.Buffer
	data   []byte

	streamed, unposted    bool
	saidReady, wasGranted bool
	waited                bool // through a timer period, in its present queue
	stalled               time.Duration
	since                 time.Time // see Waits

	// unconfirmed counts the pieces handed to paths that no NIC has confirmed.
	unconfirmed int

	pieceSize int
	cut       int // bytes handed to paths
	allCut    bool
	inFlight  int // pieces not yet retired
	arrived   bool
	lastPiece uint64 // the number of the last that was placed
}

// Done reports whether the send's data may be overwritten. It needs no lock.
func (r *Send) Done() bool { return r.pending.Load() == 0 }

// Pending returns the word that is zero once the send is done.
func (r *Send) Pending() *atomic.Int32 { return &r.pending }

// Size returns the length of the send's data.
func (r *Send) Size() int { return len(r.data) }

func (r *Send) start(key wire.Key, buffer *mr.Buffer, data []byte) {
	r.key, r.buffer, r.data, r.stalled, r.since = key, buffer, data, 0, time.Time{}
	r.streamed, r.saidReady, r.wasGranted, r.waited = false, false, false, false
	r.pending.Store(1)
}

// SenderConfig is what a Sender needs.
type SenderConfig struct {
	// SmallLimit is the largest send that travels without a grant, or wire.NoSmall.
	SmallLimit int
	// Cork lets a small message wait for the empty one that follows it.
	Cork bool
	// Stream has large sends leave without a grant. Some are then copied, within Budget.
	Stream bool
	Budget *Budget
	Pool   *mr.Pool
}

type senderState uint8

const (
	sending senderState = iota
	paused              // until Rewind
	closed
)

// Sender is the sending end. The zero value has nothing to send.
type Sender struct {
	config SenderConfig
	state  senderState
	work   Work

	sequences sequences
	waiting   matchQueue[*Send]      // for a grant or for credit
	starved   int                    // how many of those are small
	grants    matchQueue[wire.Grant] // for a send
	ready     queue[wire.DataMsg]    // ReadyToSend messages to post
	writing   matchQueue[*Send]      // granted, and not yet done
	cutting   queue[*Send]           // those of writing with pieces to post
	uncut     int                    // how many of those, the last, await Cut
	unacked   unacked
	confirmed confirmed

	writesEmpty bool

	streaming bool
	copies    copies
	placed    uint64 // pieces so far

	lastWasSmall bool
	cork         cork
}

// NewSender returns a sender with its full credit.
func NewSender(config SenderConfig) Sender { return Sender{config: config, streaming: config.Stream} }

// TakeWork returns what has become due since the last call.
func (s *Sender) TakeWork() Work { return s.work.take() }

// Send starts r, which carries data to the next receive with this tag.
func (s *Sender) Send(r *Send, buffer *mr.Buffer, data []byte, tag int32) error {
	r.start(s.sequences.next(tag), buffer, data)
	if s.streaming && s.sequences.hasSeveralTags() {
		s.stopStreaming()
	}

	small, afterSmall := s.isSmall(r), s.lastWasSmall
	s.lastWasSmall = small && s.config.SmallLimit > 0
	hold := s.config.Cork && s.cork.shouldHold(len(data))
	s.Uncork()

	granted := s.takeGrant(r)
	switch {
	case granted && len(data) > int(r.grant.Size):
		return oversized(r.key, len(data), int(r.grant.Size))
	case small && s.starved == 0 && s.unacked.hasCredit(len(data)):
		if s.cork.holding = hold; hold {
			s.work |= StartTimer // in case no call follows
			return s.keepCopy(r)
		}
		return s.sendSmall(r)
	case granted:
		return s.startWrite(r)
	case s.streaming && small && (s.starved > 0 || !s.mayOutrun(len(data))):
		s.wait(r) // a grant would put its piece behind those of later sends
		return nil
	case s.streaming:
		s.stream(r)
		return nil
	}
	s.wait(r)
	// With one tag, credit comes back as surely as the receive is posted.
	// After small sends, the receiver may have stopped granting unasked.
	if small && s.sequences.hasSeveralTags() || !small && afterSmall {
		s.sayReady(r)
	}
	s.work |= StartTimer
	return nil
}

// takeGrant reports whether r's grant has come before it. A grant is long, and is copied only once.
func (s *Sender) takeGrant(r *Send) bool {
	i := s.grants.find(r.key)
	if i >= 0 {
		r.grant = s.grants.at(i).value
		s.grants.drop(i)
	}
	return i >= 0
}

func (s *Sender) complete(r *Send) {
	s.release(r)
	r.pending.Store(0)
}

func (s *Sender) isSmall(r *Send) bool { return len(r.data) <= s.config.SmallLimit }

func (s *Sender) wait(r *Send) {
	if s.waiting.add(r.key, r); s.isSmall(r) {
		s.starved++
	}
}

func (s *Sender) sendSmall(r *Send) error {
	s.work |= PostMessage
	return s.keepCopy(r)
}

func (s *Sender) keepCopy(r *Send) error {
	err := s.unacked.add(s.config.Pool, r.key, r.data)
	if err == nil {
		s.complete(r)
	}
	return err
}

func (s *Sender) sayReady(r *Send) {
	r.saidReady = true
	s.ready.push(wire.DataMsg{Kind: wire.ReadyToSend, Key: r.key, Number: uint32(len(r.data))})
	s.work |= PostMessage
}

// HasReady reports whether NextReady may be called.
func (s *Sender) HasReady() bool { return s.ready.len() > 0 }

// NextReady returns the next ReadyToSend for the primary path.
func (s *Sender) NextReady() wire.DataMsg { return s.ready.pop() }

// OnTimer releases a corked message, and says ReadyToSend for the sends that have
// waited a whole period. Most get their grant long before, and so cost no message.
func (s *Sender) OnTimer() {
	if s.unacked.hasUnposted() {
		s.work |= PostMessage
	}
	for w := range s.waiting.all() {
		switch r := w.value; {
		case r.saidReady || s.streaming:
		case r.waited:
			s.sayReady(r)
		default:
			r.waited = true
			s.work |= StartTimer
		}
	}
}

// IsProgress reports whether ack, not yet handled, finishes a transfer. A small
// message counts only if no granted send waits: a path may lose every large packet.
func (s *Sender) IsProgress(ack *wire.AckMsg) bool {
	if s.confirmed.sizes.len() > 0 && len(ack.Done) > 0 {
		return true
	}
	if oldest := s.oldestGranted(); oldest != nil {
		// A path that has brought a piece up to its receive has done all that it can.
		return len(ack.Done) > 0 || ack.Unposted != 0 && !wire.Before(oldest.key.Seq, ack.Unposted-1)
	}
	return wire.Before(s.unacked.first, ack.Received)
}

// HandleAck takes the receiver's acknowledgements, credit and grants.
func (s *Sender) HandleAck(ack *wire.AckMsg) error {
	if err := s.unacked.acknowledge(ack.Received, ack.Released); err != nil {
		return err
	}
	for _, key := range ack.Done {
		if err := s.handleDone(key); err != nil {
			return err
		}
	}
	if s.confirmed.sizes.len() > 4*MaxSends {
		return wire.ProtocolErrorf("it grants buffers and acknowledges none")
	}
	if ack.Unposted != 0 {
		s.handleUnposted(ack.Unposted - 1)
	}
	if err := s.spendCredit(); err != nil {
		return err
	}
	for i := 0; i < len(ack.Grants) && s.state == sending; i++ {
		if err := s.handleGrant(&ack.Grants[i]); err != nil {
			return err
		}
	}
	return nil
}

// spendCredit sends waiting small messages, oldest first.
func (s *Sender) spendCredit() (err error) {
	for i := 0; s.starved > 0 && s.state != closed && err == nil; {
		r := s.waiting.at(i).value
		switch {
		case !s.isSmall(r):
			i++
		case s.unacked.hasCredit(len(r.data)):
			s.waiting.remove(i)
			s.starved--
			err = s.sendSmall(r)
		default:
			return nil
		}
	}
	return err
}

func (s *Sender) handleGrant(grant *wire.Grant) error {
	r, found := s.waiting.take(grant.Key)
	switch {
	case found:
		if s.isSmall(r) {
			s.starved--
		}
		if len(r.data) > int(grant.Size) {
			return oversized(r.key, len(r.data), int(grant.Size))
		}
		r.grant = *grant
		return s.startWrite(r)
	case s.sequences.issued(grant.Key):
		// A small send crossed it, and fills that buffer.
	case s.grants.len() >= 2*MaxSends:
		return wire.ProtocolErrorf("more grants than it can have buffers")
	default:
		early := s.grants.extend()
		early.key, early.value = grant.Key, *grant
	}
	return nil
}

func (s *Sender) unfinished() [2]*matchQueue[*Send] {
	return [...]*matchQueue[*Send]{&s.writing, &s.waiting}
}

// Uses reports whether a send that is not done refers to b, or if b is nil, whether
// there is any.
func (s *Sender) Uses(b *mr.Buffer) bool {
	for _, sends := range s.unfinished() {
		for w := range sends.all() {
			if !w.value.isCopy && (b == nil || w.value.buffer == b) {
				return true
			}
		}
	}
	return false
}
