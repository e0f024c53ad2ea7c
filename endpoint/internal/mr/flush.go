package mr

// A NIC can report a write complete before the GPU sees it. A flush reads the
// buffer back over each rail that has written to GPU memory for the comm.
// It needs no peer, so it works after the sender has closed.
//
// Where the read fails, the flush waits for the fence of the comm's paths on that
// rail, which has the NIC finish with them. It is done after one or the other,
// and never sooner.

import (
	"cmp"
	"fmt"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

// maxMisses is how often in a row a fence may take the place of a rail's reads.
const maxMisses = 3

// Read is one read of GPU memory. It lowers Pending by one when it is done.
type Read struct {
	Pending *atomic.Int32
	Buffer  *Buffer
	Data    []byte
}

// FlushOwner is the comm of a Flusher. Its methods run with a lane locked.
type FlushOwner interface {
	// CheckLink returns why no read may be posted on the rail now, or nil.
	CheckLink(rail *Rail) error
	// LoopLost takes the reads that a loop left unfinished, and the error of its close.
	LoopLost(rail *Rail, unfinished []Read, cause, closeErr error)
}

// Flusher flushes for one receive comm. Methods that end in Locked want the comm's lock.
type Flusher struct {
	owner   FlushOwner
	rails   []railFlush // by rail index
	failure atomic.Error
	closed  atomic.Bool
}

type railFlush struct {
	opening sync.Mutex // held while a loop is made
	loop    atomic.Pointer[loop]
	wrote   atomic.Bool
	misses  atomic.Int32

	// Guarded by the comm's lock.
	awaitingFence []Read
	// fenced says that a fence has stood in for reads, and nothing has been written since.
	fenced bool
	// unfenced is why something that wrote through the rail would not close.
	unfenced error
}

// NewFlusher returns a flusher for an engine with this many rails.
func NewFlusher(owner FlushOwner, rails int) *Flusher {
	return &Flusher{owner: owner, rails: make([]railFlush, rails)}
}

// Err is set once no read can be trusted to finish.
func (f *Flusher) Err() error { return f.failure.Load() }

func (f *Flusher) fail(rail *Rail, cause error) {
	f.failure.CompareAndSwap(nil, fault.System.Errorf("flush GPU memory on %s: %w", rail.Info.Name, cause))
}

// NoteWriteLocked makes NCCL's later flushes read through the rail.
func (f *Flusher) NoteWriteLocked(rail *Rail) {
	state := &f.rails[rail.Index]
	if state.fenced = false; !state.wrote.Load() {
		state.wrote.Store(true)
	}
}

// Wrote reports whether NoteWriteLocked has been called since the rail's last fence.
func (f *Flusher) Wrote(rail *Rail) bool { return f.rails[rail.Index].wrote.Load() }

// AwaitFenceLocked takes reads that have failed. It returns the cause for which
// the comm must give up its paths on the rail, or nil if no fence can help.
func (f *Flusher) AwaitFenceLocked(rail *Rail, isStandby bool, cause error, reads ...Read) error {
	state := &f.rails[rail.Index]
	// The reads that one fault has met fail one by one, and count once.
	keepsFailing := len(state.awaitingFence) == 0 && !state.fenced && state.misses.Inc() > maxMisses
	// If the NIC may not read the GPU, its writes may have vanished too.
	if transport.IsPermanent(cause) || keepsFailing && !isStandby {
		f.fail(rail, cause)
		return nil
	}
	if keepsFailing {
		cause = transport.Permanent(cause) // which rules the standby out
	}
	state.awaitingFence = append(state.awaitingFence, reads...)
	return fmt.Errorf("flush GPU memory on %s: %w", rail.Info.Name, cause)
}

// NoteCloseLocked takes the result of closing something that has used GPU memory.
func (f *Flusher) NoteCloseLocked(rail *Rail, err error) {
	state := &f.rails[rail.Index]
	state.unfenced = cmp.Or(state.unfenced, err)
}

// ReleaseLocked finishes the reads that await the rail's fence, if it stands.
func (f *Flusher) ReleaseLocked(rail *Rail, fenced bool) {
	state := &f.rails[rail.Index]
	if len(state.awaitingFence) == 0 {
		return
	}
	if state.unfenced != nil {
		f.fail(rail, state.unfenced)
	}
	if !fenced || f.Err() != nil {
		return
	}
	state.wrote.Store(false)
	for _, read := range state.awaitingFence {
		read.Pending.Dec()
	}
	state.awaitingFence, state.fenced = nil, true
}
