package endpoint

// When a receiver flushes GPU memory. The mr package has how.

import (
	"slices"

	"go.uber.org/atomic"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/fault"
)

// flushRequest marks the requests that are flushes.
const flushRequest Request = 1 << 15

// maxFlushes is never reached: NCCL flushes a receive once, and iflush cannot
// push back.
const maxFlushes = flow.MaxSends

// flushesUnasked reports whether weft itself flushes what r writes. NCCL judges
// the need by the device's own place in the PCI tree, and from Hopper on sees none.
func (d *Device) flushesUnasked(r *rail) bool {
	return r.takesGPU() && (d.isFar(r) || d.isStandby(r) && !r.Info.NoFlush)
}

// Register makes memory usable on this comm.
func (r *RecvComm) Register(m transport.Memory) (*Buffer, error) {
	onGPU := m.GPU && r.device.GPU()
	for _, rail := range r.device.rails {
		if onGPU && !rail.Info.NoFlush && !rail.link.Down() {
			// With failover the rail may be out of use, and the first flush tries again.
			if err := r.openLoop(rail); err != nil && !r.recoverable(err) {
				return nil, r.describe(err)
			}
		}
	}
	return r.comm.Register(m)
}

// openLoop readies a rail for reads. The caller holds no lock.
func (r *RecvComm) openLoop(rail *rail) error {
	if r.flusher.HasLoop(rail.Rail) {
		return nil
	}
	if rail.link.Down() {
		return route.ErrLinkDown
	}
	lane, err := rail.lane(r.callerLaneOn(rail))
	if err != nil {
		return err
	}
	if err := r.flusher.OpenLoop(rail.Rail, lane); err != nil {
		return err
	}
	r.locked(func() { r.lanes.Add(lane) })
	return nil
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
		if len(group[i].Data) > 0 && group[i].Buffer.buffer.Memory.GPU {
			last = &group[i]
		}
	}
	if last == nil {
		return NoRequest, nil
	}
	id, pending := r.flushes.take(maxFlushes)
	if pending == nil {
		return NoRequest, r.describe(fault.Internal.Errorf("more than %d flushes are outstanding", maxFlushes))
	}
	var needed bool
	for _, rail := range r.device.rails {
		if r.flusher.Wrote(rail.Rail) {
			needed = true
			pending.Inc()
			r.read(rail, mr.Read{Pending: pending, Buffer: last.Buffer.memory(), Data: last.Data})
		}
	}
	if !needed {
		r.flushes.put(id)
		return NoRequest, nil
	}
	return id | flushRequest, nil
}

// read leaves it to another thread to replace a lost loop, which takes firmware commands.
func (r *RecvComm) read(rail *rail, read mr.Read) {
	if !r.flusher.Post(rail.Rail, read) {
		r.engine.threads.Go(func() { r.readThroughNewLoop(rail, read) })
	}
}

func (r *RecvComm) readThroughNewLoop(rail *rail, read mr.Read) {
	err := r.openLoop(rail)
	if err == nil && !r.flusher.Post(rail.Rail, read) {
		err = mr.ErrNoLoop
	}
	if err != nil {
		r.locked(func() { r.awaitFenceLocked(rail, err, read) })
	}
}

func (r *RecvComm) testFlush(id Request) (done bool, err error) {
	pending, err := r.flushes.get(id)
	if err != nil {
		return false, err
	}
	if done, err = r.awaitReads(pending); done {
		r.flushes.put(id)
	}
	return done, err
}

// awaitReads polls once if need be, and reports whether no read is pending.
func (r *RecvComm) awaitReads(pending *atomic.Int32) (bool, error) {
	if pending.Load() == 0 {
		return true, nil
	}
	r.lanes.Poll()
	switch failure := r.flusher.Err(); {
	case pending.Load() == 0:
		return true, nil
	case failure != nil:
		return false, r.describe(failure)
	}
	return false, nil
}

// noteGPUWriteLocked takes a piece that has landed in GPU memory. Its lane is locked too.
func (r *RecvComm) noteGPUWriteLocked(p *path, b *flow.RecvBuffer) {
	if !r.device.flushesUnasked(p.rail) {
		r.expectFlushLocked(p)
		return
	}
	p.wroteGPU = true
	read := mr.Read{Pending: &b.Receive.Flushes, Buffer: b.Buffer, Data: b.Data}
	if read.Pending.Inc(); !r.flusher.QueueLocked(p.rail.Rail, read) {
		r.awaitFenceLocked(p.rail, mr.ErrNoLoop, read)
	}
}

// expectFlushLocked has NCCL's later flushes cover what p writes to GPU memory.
func (r *RecvComm) expectFlushLocked(p *path) {
	if p.wroteGPU = true; !p.rail.Info.NoFlush {
		r.flusher.NoteWriteLocked(p.rail.Rail)
	}
}

// awaitFenceLocked takes reads through a rail that have failed, and gives up the paths there.
func (r *RecvComm) awaitFenceLocked(rail *rail, cause error, reads ...mr.Read) {
	if cause = r.flusher.AwaitFenceLocked(rail.Rail, r.device.isStandby(rail), cause, reads...); cause != nil {
		r.leaveRailLocked(rail, cause)
		r.releaseReadsLocked(rail)
	}
}

// pathFencedLocked follows the close of a path, which may have failed.
func (r *RecvComm) pathFencedLocked(p *path, closeErr error) {
	if p.wroteGPU {
		r.flusher.NoteCloseLocked(p.rail.Rail, closeErr)
	}
	r.releaseReadsLocked(p.rail)
}

func (r *RecvComm) releaseReadsLocked(rail *rail) {
	fenced := !slices.ContainsFunc(r.paths, func(p *path) bool { return p.rail == rail && p.wasUp() })
	r.flusher.ReleaseLocked(rail.Rail, fenced)
}

// flushOwner is a receiver as its flusher sees it.
type flushOwner struct{ r *RecvComm }

func (o flushOwner) CheckLink(rail *mr.Rail) error {
	return o.r.checkLink(o.r.engine.rails[rail.Index])
}

func (o flushOwner) LoopLost(rail *mr.Rail, unfinished []mr.Read, cause, closeErr error) {
	r := o.r
	r.warn(closeErr)
	r.locked(func() {
		if r.flusher.NoteCloseLocked(rail, closeErr); len(unfinished) > 0 {
			r.awaitFenceLocked(r.engine.rails[rail.Index], cause, unfinished...)
		}
	})
}
