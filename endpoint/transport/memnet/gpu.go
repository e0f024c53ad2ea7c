package memnet

// A GPU does not see what a rail has written until a read through that rail, or
// the close of the path that it came by.

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/sys"
)

// loopRoom is small, so that the engine meets ErrBusy.
const loopRoom = 4

// gpuWrites is guarded by the network's mutex.
type gpuWrites struct {
	relaxed, strict int // bytes
	unseen          []unseenWrite
	flushes         int
	readFailures    []error
}

type unseenWrite struct {
	by   *path
	data []byte
}

func (w *gpuWrites) add(by *path, data []byte, strict bool) {
	if w.unseen = append(w.unseen, unseenWrite{by, data}); strict {
		w.strict += len(data)
	} else {
		w.relaxed += len(data)
	}
}

func (w *gpuWrites) fence(closed *path) {
	w.unseen = slices.DeleteFunc(w.unseen, func(u unseenWrite) bool { return u.by == closed })
}

func (r *Rail) takesGPU() bool { return r.info.GPU || r.info.DMABuf }

// touch precedes each use of memory by the rail.
func (r *Rail) touch(memory []byte) {
	if r.takesGPU() || len(memory) == 0 {
		return
	}
	for _, g := range r.network.onGPU {
		if _, inside := sys.Offset(g.memory.Bytes, memory); inside {
			panic("GPU memory was given to " + r.info.Name + ", which takes none")
		}
	}
}

// GPUBytes counts what the rail has written to GPU memory, by how that was registered.
func (r *Rail) GPUBytes() (relaxed, strict int) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	return r.gpu.relaxed, r.gpu.strict
}

// Unseen reports whether the rail has written something within memory that a GPU does not see yet.
func (r *Rail) Unseen(memory []byte) bool {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	return slices.ContainsFunc(r.gpu.unseen, func(u unseenWrite) bool {
		_, inside := sys.Offset(memory, u.data)
		return inside
	})
}

// Flushes counts the reads that have flushed GPU memory through the rail.
func (r *Rail) Flushes() int {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	return r.gpu.flushes
}

// FailRead has one more of the rail's next reads take its loop down.
func (r *Rail) FailRead(cause error) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.gpu.readFailures = append(r.gpu.readFailures, cause)
}

type loop struct {
	lane *lane
	id   transport.PathID
}

func (l *lane) NewLoop(id transport.PathID) (transport.Loop, error) { return loop{l, id}, nil }

func (o loop) Read(op transport.OpID, _ []byte, _ transport.Region) error {
	r := o.lane.rail
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	switch w := &r.gpu; {
	case len(o.lane.filling.events) >= loopRoom:
		return transport.ErrBusy
	case len(w.readFailures) > 0:
		o.lane.post(transport.Event{Kind: transport.Down, Path: o.id, Err: w.readFailures[0]})
		w.readFailures = w.readFailures[1:]
	default:
		w.flushes, w.unseen = w.flushes+1, nil
		o.lane.post(transport.Event{Kind: transport.Completed, Path: o.id, Op: op})
	}
	return nil
}

func (o loop) Close() error { return nil }
