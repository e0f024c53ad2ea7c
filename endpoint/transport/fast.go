package transport

import (
	"time"

	"go.uber.org/atomic"

	"weft/internal/sys"
)

// Limits of a fast path.
const (
	// FastDepth is how many messages it holds. Message s has place s%FastDepth, and its request is numbered one more.
	FastDepth = 32
	// FastUnacked is how many of its sends may await the receiver's acknowledgement, which comes with the next grant.
	FastUnacked = 2 * FastDepth
	// FastBuffers is how many registrations it knows.
	FastBuffers = 32
	// NoBuffer stands for the one that an empty message may leave out.
	NoBuffer = FastBuffers
)

// FastPather is a Path of a rail that Offloads, which can serve NCCL's plain calls without the
// engine. A plain message has the comm's only tag, is alone in its receive, and is one piece.
//
// A fast path puts on the wire what the engine would, so the two ends need not agree on using it.
// It decides nothing: at any other call or event it stops, and leaves that one to the engine.
type FastPather interface {
	// StartFast needs the lane locked, and no operation unfinished. It returns nil if it cannot start now.
	StartFast(spec *FastSpec, state *FastState) *sys.FastPath
	// StopFast may be called by any thread, and waits only for a post or a poll. It brings state up to
	// date. Each write that is then posted and not done yields a Confirmed event, unless the path goes Down.
	StopFast(state *FastState) error
}

// FastSpec is what a fast path works with. Only Buffers and Now differ between a path's starts.
type FastSpec struct {
	Buffers []FastBuffer
	// Link takes the writes of at least LeastTimed bytes. Now is its present time.
	Link       *LinkClock
	LeastTimed int
	Now        time.Duration
	// These are the lane's. A fast path sets Polled at each call that finds no work for the engine.
	// While Scheduled is set it asks for a poll of the lane, and while Asleep is set it puts off no post.
	Polled, Scheduled, Asleep *atomic.Bool
}

// FastBuffer is one registration.
type FastBuffer struct {
	// Name is NCCL's handle for it.
	Name   uint64
	Bytes  []byte
	Region Region
}

// FastState is how far one end has got. It holds no pointer, so that C can have a copy.
type FastState struct {
	Tag int32
	// Each of these is the first sequence of which it is not yet true.
	Taken   uint32 // NCCL has made the call
	Granted uint32 // the grant has come to the sender
	Posted  uint32 // the write has been posted, or at the receiver the grant
	Done    uint32 // the NIC has confirmed the write, or at the receiver it has landed
	Acked   uint32 // the receiver's acknowledgement has come, or there has been posted

	// Received and Released are for the receiver to repeat. Its grant of message s names the buffer s+NameShift.
	Received, Released uint32
	NameShift          uint8

	// Heard says that something has come from the peer or its NIC.
	Heard bool
	// WasRunning says that it had not stopped by itself.
	WasRunning bool
	// Bytes counts the payload that has been posted, or at the receiver has landed.
	Bytes uint64

	Messages [FastDepth]FastMessage
	// Grants holds those from Posted to Granted.
	Grants [FastDepth]FastGrant
	// Sizes holds those of the sends from Acked on.
	Sizes [FastUnacked]uint32
}

// FastMessage is one send or receive.
type FastMessage struct {
	Offset uint64 // within its buffer
	Seq    uint32
	// Size is what the message has moved, once a receive is done.
	Size   uint32
	Buffer uint8 // an index into FastSpec.Buffers, or NoBuffer
	// Open says that no test has reported it done.
	Open bool
}

// FastGrant is a grant for one rail.
type FastGrant struct {
	Address   uint64
	Key, Size uint32
	Buffer    uint8
}

// Message returns the place of a sequence.
func (s *FastState) Message(seq uint32) *FastMessage { return &s.Messages[seq%FastDepth] }

// Grant returns the place of a sequence's grant.
func (s *FastState) Grant(seq uint32) *FastGrant { return &s.Grants[seq%FastDepth] }
