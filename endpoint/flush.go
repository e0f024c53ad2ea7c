package endpoint

// A NIC can report a write complete before the GPU sees it. A flush reads the
// buffer back over each rail that has written to GPU memory for this comm.
// It needs no peer, so it works after the sender has closed.

import (
	"sync"

	"go.uber.org/atomic"

	"weft/internal/fault"
)

// flushRequest marks the requests that are flushes.
const flushRequest Request = 1 << 15

// maxFlushes is never reached: NCCL flushes a receive once, and iflush cannot
// push back.
const maxFlushes = maxSends

// flusher is a receive comm's means of flushing.
type flusher struct {
	requests requests[flush]
	loops    []atomic.Pointer[loop] // by rail index
	wrote    []atomic.Bool          // likewise
	failure  atomic.Error
	opening  sync.Mutex
}

type flush struct{ progress }

// Register makes memory usable on this comm.
func (r *RecvComm) Register(m Memory) (*Buffer, error) {
	if m.GPU && r.device.GPU() {
		for _, rail := range r.device.rails {
			if _, err := r.loopOn(rail); err != nil {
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
	var anyRead bool
	for _, rail := range r.engine.rails {
		read, err := r.flushRail(rail, request, last)
		if err != nil {
			return NoRequest, r.describe(err)
		}
		anyRead = anyRead || read
	}
	if request.pending.Dec(); !anyRead {
		r.flusher.requests.put(id)
		return NoRequest, nil
	}
	return id | flushRequest, nil
}

func (r *RecvComm) flushRail(rail *rail, request *flush, posting *Posting) (read bool, err error) {
	if !r.flusher.wrote[rail.index].Load() {
		return false, nil
	}
	o, err := r.loopOn(rail)
	if o == nil {
		return false, err
	}
	o.lane.mu.Lock()
	defer o.lane.mu.Unlock()
	return true, o.read(&request.progress, posting.Buffer, posting.Data)
}

// flushUnasked holds back a receive that came by a standby until it is flushed.
// NCCL judges the need by the device's own place in the PCI tree.
func (r *RecvComm) flushUnasked(l *lane, d *destination) error {
	if o := r.flusher.loops[l.rail.index].Load(); o != nil && o.lane == l {
		return o.read(&d.receive.progress, d.buffer, d.data)
	}
	return nil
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
