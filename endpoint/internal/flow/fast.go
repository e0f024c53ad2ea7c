package flow

// An end that is idle can hand its counts over to a fast path. When that stops, the end
// takes over its messages, and is then as if it had handled every one itself.

import (
	"cmp"
	"time"

	"weft/endpoint/internal/mr"
	"weft/endpoint/transport"
	"weft/internal/wire"
)

// FastRequest returns the request and the memory of a fast path's open message.
type FastRequest[T any] func(*transport.FastMessage) (request *T, buffer *mr.Buffer, data []byte)

// startState is that of an end whose messages are all done, and all but the last few acknowledged.
func (s *sequences) startState(unacked int) transport.FastState {
	next := s.current.Seq
	return transport.FastState{Tag: s.current.Tag, Taken: next, Granted: next, Posted: next, Done: next, Acked: next - uint32(unacked)}
}

func keyOf(state *transport.FastState, seq uint32) wire.Key {
	return wire.Key{Tag: state.Tag, Seq: seq}
}

// SuitsFastPath is false if the sender will never be fit for one.
func (s *Sender) SuitsFastPath() bool {
	return s.config.SmallLimit == wire.NoSmall && !s.sequences.hasSeveralTags()
}

// FastState fills in the state for a fast path, and reports whether one can start now.
func (s *Sender) FastState(state *transport.FastState) bool {
	unacked := &s.confirmed.sizes
	isIdle := s.waiting.len()+s.writing.len()+s.ready.len()+s.unacked.kept.len() == 0
	if !isIdle || s.state != sending || !s.sequences.used || unacked.len() > transport.FastDepth || s.grants.len() > transport.FastDepth {
		return false
	}
	*state = s.sequences.startState(unacked.len())
	for i := range unacked.len() {
		send := unacked.at(i)
		if send.key != keyOf(state, state.Acked+uint32(i)) {
			return false
		}
		state.Sizes[send.key.Seq%transport.FastUnacked] = uint32(send.value)
	}
	for ; int(state.Granted-state.Posted) < s.grants.len(); state.Granted++ {
		grant := &s.grants.at(int(state.Granted - state.Posted)).value
		target := grant.Targets[0]
		if grant.Key != keyOf(state, state.Granted) || target.Key>>32 != 0 {
			return false
		}
		*state.Grant(state.Granted) = transport.FastGrant{Address: target.Address, Key: uint32(target.Key), Size: grant.Size, Buffer: grant.Buffer}
	}
	return true
}

// TakeOver follows the stop of a fast path. It passes each piece in flight to enter, oldest first.
func (s *Sender) TakeOver(state *transport.FastState, open FastRequest[Send], enter func(Op)) (err error) {
	s.grants.clear()
	s.confirmed.sizes.clear()
	s.confirmed.stalled, s.confirmed.since = 0, time.Time{}
	for seq := state.Acked; wire.Before(seq, state.Done); seq++ {
		s.confirmed.sizes.add(keyOf(state, seq), int(state.Sizes[seq%transport.FastUnacked]))
	}
	for i := range state.Messages {
		if m := &state.Messages[i]; m.Open && wire.Before(m.Seq, state.Done) {
			r, buffer, data := open(m)
			r.start(keyOf(state, m.Seq), buffer, data)
			s.complete(r)
		}
	}
	for seq := state.Done; seq != state.Posted; seq++ {
		r, buffer, data := open(state.Message(seq))
		r.start(keyOf(state, seq), buffer, data)
		s.write(r)
		s.Cut(0, 0, 0)
		var op Op
		s.nextPiece(&op)
		r.arrived = wire.Before(seq, state.Acked)
		enter(op)
	}
	s.sequences.current.Seq = state.Posted
	for seq := state.Posted; seq != state.Granted; seq++ {
		g := state.Grant(seq)
		s.grants.add(keyOf(state, seq), wire.Grant{
			Key: keyOf(state, seq), Size: g.Size, Buffer: g.Buffer, Targets: [wire.MaxRails]wire.Target{{Address: g.Address, Key: uint64(g.Key)}},
		})
	}
	for seq := state.Posted; seq != state.Taken; seq++ {
		r, buffer, data := open(state.Message(seq))
		err = cmp.Or(err, s.Send(r, buffer, data, state.Tag))
	}
	return err
}

// SuitsFastPath is false if the receiver will never be fit for one.
func (r *Receiver) SuitsFastPath() bool {
	return r.GrantsAll() && !r.sequences.hasSeveralTags()
}

// FastState fills in the state for a fast path, and reports whether one can start now.
func (r *Receiver) FastState(state *transport.FastState) bool {
	unacked := &r.lateAcks.keys
	isIdle := r.posted.len()+r.parked.len()+r.ready.len() == 0 && !r.window.due && !r.window.hasNews()
	if !isIdle || r.state != receiving || !r.sequences.used {
		return false
	}
	*state = r.sequences.startState(unacked.len())
	state.Received, state.Released, state.NameShift = r.window.received, r.window.released, r.lastName+1-uint8(state.Taken)
	for i := range unacked.len() {
		if *unacked.at(i) != keyOf(state, state.Acked+uint32(i)) {
			return false
		}
	}
	return true
}

// TakeOver follows the stop of a fast path.
func (r *Receiver) TakeOver(state *transport.FastState, open FastRequest[Receive]) (err error) {
	for seq := state.Done - min(state.Done-r.sequences.current.Seq, MaxSends); seq != state.Done; seq++ {
		r.lastKeys[uint8(seq)+state.NameShift] = keyOf(state, seq)
	}
	r.sequences.current.Seq, r.lastName, r.sawLarge = state.Done, uint8(state.Done)+state.NameShift-1, true
	r.lateAcks.keys.clear()
	for seq := state.Acked; seq != state.Done; seq++ {
		r.ackLate(keyOf(state, seq), 0)
	}
	for i := range state.Messages {
		if m := &state.Messages[i]; m.Open && wire.Before(m.Seq, state.Done) {
			request, _, _ := open(m)
			request.count, request.buffers[0].size = 1, int(m.Size)
		}
	}
	for seq := state.Done; seq != state.Taken; seq++ {
		request, buffer, data := open(state.Message(seq))
		request.Start(1)
		if err = cmp.Or(err, r.Post(request, buffer, data, state.Tag)); wire.Before(seq, state.Posted) {
			r.toGrant.pop()
		}
	}
	return err
}
