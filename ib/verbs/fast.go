package verbs

// #include <stdlib.h>
// #include "fast.h"
import "C"

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
)

// What the fast path does as the rest of the back end does, or needs of it.
const (
	// MaxInline is the longest message that the CPU copies into a request.
	MaxInline = C.WEFT_MAX_INLINE
	// ShortWait is how many more bytes an operation's event may always wait for. They take 5 us at 400 Gb/s.
	ShortWait = C.WEFT_SHORT_WAIT
	// MaxUnsignaled bounds a run of requests for which nobody waits, as they fill the send queue.
	MaxUnsignaled = C.WEFT_MAX_UNSIGNALED
	// EmptyPiece marks the immediate of one. It is the ID of the 128th piece with more to come, which no message has.
	EmptyPiece = C.WEFT_EMPTY_PIECE
	// LeastFastInline holds one grant.
	LeastFastInline = C.sizeof_struct_weft_run + C.sizeof_struct_weft_run_grant
	// FastID is set in the ID of each request of a fast path. The Length of its completion counts the writes that are confirmed.
	FastID WorkID = C.WEFT_FAST_ID
)

// These fail to compile where C and Go differ.
var (
	_ [C.sizeof_struct_weft_fast_state]byte                    = [unsafe.Sizeof(transport.FastState{})]byte{}
	_ [C.sizeof_struct_weft_link_clock]byte                    = [unsafe.Sizeof(transport.LinkClock{})]byte{}
	_ [unsafe.Offsetof(C.struct_weft_fast_state{}.bytes)]byte  = [unsafe.Offsetof(transport.FastState{}.Bytes)]byte{}
	_ [unsafe.Offsetof(C.struct_weft_fast_state{}.grants)]byte = [unsafe.Offsetof(transport.FastState{}.Grants)]byte{}
	_ [C.WEFT_CLOCK_SHIFT]byte                                 = [transport.LinkClockShift]byte{}
	_ [C.WEFT_FAST_DEPTH]byte                                  = [transport.FastDepth]byte{}
	_ [C.WEFT_FAST_BUFFERS]byte                                = [transport.FastBuffers]byte{}
	_ [C.WEFT_MAX_TRANSFER]struct{}                            = [wire.MaxTransfer]struct{}{}
	_ [C.WEFT_MAX_PIECE]struct{}                               = [wire.MaxPiece]struct{}{}
	_ [C.WEFT_LINE]struct{}                                    = [wire.PieceAlignment]struct{}{}
)

// FastSpec is what never changes for a FastPath.
type FastSpec struct {
	Sends bool
	// AdaptiveAbove is the longest piece that goes as a single write.
	Inline, AdaptiveAbove int
	Engine                *transport.FastSpec
}

// FastPath is transport.FastPather's work, in C. Stop may overlap the other methods.
type FastPath struct {
	// handle keeps all of this alive, and so both C structs.
	handle sys.FastPath
	raw    *C.struct_weft_fast
	queue  *CompletionQueue
	pinner runtime.Pinner
}

// ReserveForFastPaths gives them so many of the queue's entries. It precedes their making.
func (q *CompletionQueue) ReserveForFastPaths(entries int) {
	q.queue.fast_entries, q.queue.fast_room = C.int(entries), C.int(entries)
}

// NewFastPath returns one that is stopped, or nil without the memory for it.
func (p *Pair) NewFastPath(q *CompletionQueue, spec FastSpec) *FastPath {
	raw := C.weft_fast_new(q.queue, p.raw, C.bool(spec.Sends))
	if raw == nil {
		return nil
	}
	f, engine := &FastPath{handle: sys.FastPath{Address: sys.Address(uintptr(unsafe.Pointer(raw)))}, raw: raw, queue: q}, spec.Engine
	runtime.AddCleanup(f, func(raw *C.struct_weft_fast) { C.free(unsafe.Pointer(raw)) }, raw)
	raw.inline_limit, raw.least_timed = C.uint32_t(min(spec.Inline, MaxInline)), C.uint32_t(engine.LeastTimed)
	raw.adaptive_above = C.uint32_t(min(spec.AdaptiveAbove, wire.MaxPiece))
	raw.polled, raw.scheduled, raw.asleep = pin[C.uint32_t](f, engine.Polled), pin[C.uint32_t](f, engine.Scheduled), pin[C.uint32_t](f, engine.Asleep)
	raw.link = pin[C.struct_weft_link_clock](f, engine.Link)
	return f
}

// pin lets C keep the address of something that it has a twin of.
func pin[Twin, T any](f *FastPath, value *T) *Twin {
	f.pinner.Pin(value)
	return (*Twin)(unsafe.Pointer(value))
}

// Forget precedes the calls of AddBuffer and AddSlots for a start.
func (f *FastPath) Forget() { f.raw.buffer_count, f.raw.part_count = 0, 0 }

// AddBuffer gives the next buffer its index. A name of zero matches no call.
func (f *FastPath) AddBuffer(name uint64, memory []byte, key uint32) {
	b := C.struct_weft_fast_buffer{}
	if name != 0 {
		b = C.struct_weft_fast_buffer{name: C.uint64_t(name), address: address(memory), size: C.uint64_t(len(memory)), key: C.uint32_t(key)}
	}
	f.raw.buffers[f.raw.buffer_count] = b
	f.raw.buffer_count++
}

// AddSlots names receive slots that the pair may use. At one that it has no room for, the fast path stops.
func (f *FastPath) AddSlots(slots *Slots) {
	if f.raw.part_count < C.WEFT_FAST_PARTS {
		f.raw.parts[f.raw.part_count] = C.struct_weft_fast_part{slots.raw(), C.uint64_t(len(slots.Memory) / slots.Size)}
		f.raw.part_count++
	}
}

func (f *FastPath) state() *transport.FastState {
	return (*transport.FastState)(unsafe.Pointer(&f.raw.state))
}

// Start lets it fill depth places of the send queue. It returns nil while completions wait for Poll.
func (f *FastPath) Start(spec *transport.FastSpec, state *transport.FastState, depth int) *sys.FastPath {
	*f.state(), f.raw.depth = *state, C.uint32_t(depth)
	if !C.weft_fast_start(f.raw, C.int64_t(spec.Now)) {
		return nil
	}
	return &f.handle
}

// Stop returns once it posts no more, with the failure that has stopped it before, if any.
func (f *FastPath) Stop() error {
	defer runtime.KeepAlive(f)
	return check("post a request", C.weft_fast_stop(f.raw))
}

// Read follows Stop.
func (f *FastPath) Read(state *transport.FastState) {
	*state = *f.state()
	runtime.KeepAlive(f)
}

// Outstanding counts its requests on the send queue. It is zero for nil.
func (f *FastPath) Outstanding() int {
	if f == nil {
		return 0
	}
	return int(atomic.LoadUint32((*uint32)(&f.raw.outstanding)))
}

// Close follows the last completion of its pair. Stop and Read still work.
func (f *FastPath) Close() {
	C.weft_fast_close(f.raw)
	f.pinner.Unpin()
}
