package endpoint

// A NIC can report a write complete before the GPU sees it. A flush reads the
// buffer back over each rail that has written to GPU memory for this comm.
// It needs no peer, so it works after the sender has closed.
//
// Where the read fails, the flush waits for the fence of the comm's paths on that
// rail, which has the NIC finish with them. It is done after one or the other,
// and never sooner.

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

// flushRequest marks the requests that are flushes.
const flushRequest Request = 1 << 15

// maxFlushes is never reached: NCCL flushes a receive once, and iflush cannot
// push back.
const maxFlushes = maxSends

// maxMisses is how often in a row a fence may stand in for a rail's reads.
const maxMisses = 3

// flusher is a receive comm's means of flushing.
type flusher struct {
	requests requests[flush]
	rails    []railFlush // by rail index
	failure  atomic.Error
	opening  sync.Mutex
}

type railFlush struct {
	loop atomic.Pointer[loop]
	// wrote says that NCCL's flushes must read through the rail.
	wrote  atomic.Bool
	misses atomic.Int32

	// Guarded by the comm's mutex.
	awaitingFence []*progress
	// unfenced is why something that wrote through the rail would not close.
	unfenced error
}

type flush struct{ progress }

// flushesUnasked reports whether weft itself flushes what r writes. NCCL judges
// the need by the device's own place in the PCI tree, and from Hopper on sees none.
func (d *Device) flushesUnasked(r *rail) bool {
	return d.isFar(r) || d.isStandby(r) && !r.info.NoFlush
}

// Register makes memory usable on this comm.
func (r *RecvComm) Register(m transport.Memory) (*Buffer, error) {
	onGPU := m.GPU && r.device.GPU()
	for _, rail := range r.device.rails {
		if onGPU && !rail.info.NoFlush && !rail.linkDown.Load() {
			// With failover the rail may be out of use, and the first flush tries again.
			if _, err := r.loopOn(rail); err != nil && !r.recoverable(err) {
				return nil, r.describe(err)
			}
		}
	}
	return r.comm.Register(m)
}

// Flush makes a finished receive visible to the GPU. NoRequest means that there
// was nothing to read back.
func (r *RecvComm) Flush(group []Posting) (Request, error) {
	// One read forces all of a rail's earlier writes through.
	var last *Posting
	for i := range group {
		if err := r.check(group[i].Buffer, group[i].Data); err != nil {
			return NoRequest, err
		}
		if len(group[i].Data) > 0 && group[i].Buffer.memory.GPU {
			last = &group[i]
		}
	}
	if last == nil {
		return NoRequest, nil
	}
	id, request := r.flusher.requests.take(maxFlushes)
	if request == nil {
		return NoRequest, r.describe(fault.Internal.Errorf("more than %d flushes are outstanding", maxFlushes))
	}
	request.pending.Store(1)
	var needed bool
	for _, rail := range r.device.rails {
		if r.flusher.rails[rail.index].wrote.Load() {
			needed = true
			request.pending.Inc()
			r.flushRail(rail, read{&request.progress, last.Buffer, last.Data})
		}
	}
	if request.pending.Dec(); !needed {
		r.flusher.requests.put(id)
		return NoRequest, nil
	}
	return id | flushRequest, nil
}

func (r *RecvComm) flushRail(rail *rail, wanted read) {
	o, err := r.loopOn(rail)
	if err != nil {
		r.locked(func() { r.awaitFence(rail, err, wanted.request) })
		return
	}
	o.lane.mu.Lock()
	defer o.lane.mu.Unlock()
	o.add(wanted)
	if o.lane.usable() {
		o.lane.pumpLoops()
	} else {
		o.retire(o.lane.whyUnusable())
	}
}

// noteGPUWrite takes a piece that has landed in GPU memory. Its lane and the comm are locked.
func (r *RecvComm) noteGPUWrite(p *path, d *destination) {
	rail := p.lane.rail
	state := &r.flusher.rails[rail.index]
	if p.wroteGPU = true; !r.device.flushesUnasked(rail) {
		if !rail.info.NoFlush {
			raise(&state.wrote)
		}
		return
	}
	d.receive.flushes.pending.Inc()
	if o := state.loop.Load(); o != nil && o.lane == p.lane {
		o.add(read{&d.receive.flushes, d.buffer, d.data})
	} else {
		r.awaitFence(rail, errNoLoop, &d.receive.flushes)
	}
}

// awaitFence takes requests whose reads through a rail have failed, and gives up
// the paths there. The comm is locked.
func (r *RecvComm) awaitFence(rail *rail, cause error, requests ...*progress) {
	state := &r.flusher.rails[rail.index]
	keepsFailing := len(state.awaitingFence) == 0 && state.misses.Inc() > maxMisses
	// If the NIC may not read the GPU, its writes may have vanished too.
	if transport.IsPermanent(cause) || keepsFailing && !r.device.isStandby(rail) {
		r.failFlushes(rail, cause)
		return
	}
	if keepsFailing {
		cause = transport.Permanent(cause) // which rules the standby out
	}
	state.awaitingFence = append(state.awaitingFence, requests...)
	r.leaveRail(rail, fmt.Errorf("flush GPU memory on %s: %w", rail.info.Name, cause))
	r.releaseIfFenced(rail)
}

// fenced follows the close of a path, which may have failed.
func (r *RecvComm) fenced(p *path, failure error) {
	if p.wroteGPU {
		r.noteUnfenced(p.lane.rail, failure)
	}
	r.releaseIfFenced(p.lane.rail)
}

func (r *RecvComm) noteUnfenced(rail *rail, failure error) {
	state := &r.flusher.rails[rail.index]
	state.unfenced = cmp.Or(state.unfenced, failure)
}

func (r *RecvComm) releaseIfFenced(rail *rail) {
	state := &r.flusher.rails[rail.index]
	if len(state.awaitingFence) > 0 && state.unfenced != nil {
		r.failFlushes(rail, state.unfenced)
	}
	if len(state.awaitingFence) == 0 || r.flusher.failure.Load() != nil ||
		slices.ContainsFunc(r.paths, func(p *path) bool { return p.lane.rail == rail && p.wasUp() }) {
		return
	}
	state.wrote.Store(false)
	for _, request := range state.awaitingFence {
		request.pending.Dec()
	}
	state.awaitingFence = nil
}

func (r *RecvComm) failFlushes(rail *rail, cause error) {
	r.flusher.failure.CompareAndSwap(nil, r.describe(fault.System.Errorf("flush GPU memory on %s: %w", rail.info.Name, cause)))
}

func (r *RecvComm) testFlush(id Request) (done bool, err error) {
	request, err := r.flusher.requests.get(id)
	if err != nil {
		return false, err
	}
	if done, err = r.await(&request.progress, &r.flusher.failure); done {
		r.flusher.requests.put(id)
	}
	return done, err
}
