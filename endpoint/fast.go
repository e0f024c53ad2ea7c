package endpoint

// Entering Go costs more than all that NCCL's own transport does for a message. So a comm
// that is idle, on one healthy path, hands its plain messages to the back end's fast path.
//
// Whoever locks the comm stops the fast path, and takes over what it holds. So the rest of
// the engine never meets one. The slow timer does that too, while there is traffic.

import (
	"slices"

	"go.uber.org/atomic"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/endpoint/transport"
	"weft/internal/sys"
)

// commMutex is a comm's lock.
type commMutex struct {
	sys.SpinMutex
	// fast is the fast path that runs, if any. Only the comm's data calls start one.
	fast atomic.Pointer[fastPath]
}

// Lock stops the fast path.
func (m *commMutex) Lock() { m.lock() }

// lock reports whether a fast path was running until now.
func (m *commMutex) lock() (wasRunning bool) {
	m.SpinMutex.Lock()
	return m.fast.Load() != nil && m.stopLocked()
}

func (m *commMutex) stopLocked() (wasRunning bool) {
	f, stopped := m.fast.Load(), false
	defer func() {
		if m.fast.Store(nil); !stopped { // it has panicked, before the caller could defer this
			m.Unlock()
		}
	}()
	f.stopLocked()
	stopped = true
	return f.state.WasRunning
}

// fastPath is the engine's side of one. The comm's lock guards it.
type fastPath struct {
	path    *path
	backend transport.FastPather
	handle  *sys.FastPath
	spec    transport.FastSpec
	buffers []*mr.Buffer // those of the spec
	state   transport.FastState
	// writes names those that it left in flight, oldest first.
	writes []transport.OpID
}

// FastPath returns what C needs to call the comm's fast path, or nil if none runs.
func (c *comm) FastPath() *sys.FastPath {
	if f := c.mu.fast.Load(); f != nil {
		return f.handle
	}
	return nil
}

// stopFastPath gives a data call the comm's requests back.
func (c *comm) stopFastPath() (wasRunning bool) {
	if c.mu.fast.Load() == nil {
		return false
	}
	wasRunning = c.mu.lock()
	c.mu.Unlock()
	return wasRunning
}

// leaveFastPath precedes a send or a receive. One that a running fast path has declined is seldom the last of its kind.
func (c *comm) leaveFastPath() {
	if c.stopFastPath() {
		c.mayGoFast.Store(false)
	}
}

// tryFastPath follows the test that leaves the comm with no request.
func (c *comm) tryFastPath() {
	if !c.mayGoFast.Load() {
		return
	}
	var p *path
	c.locked(func() {
		if p = c.fastCandidateLocked(); p == nil {
			c.mayGoFast.Store(false)
		}
	})
	if p == nil || !p.conn.Lane().TryLock() {
		return
	}
	defer p.conn.Lane().Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	isQuiet := p.ledger.Len() == 0 && !p.owesProbe && !p.conn.Scheduled()
	if isQuiet && p == c.fastCandidateLocked() && p.conn.IsOpenLocked() && p.conn.Lane().Err() == nil {
		p.startFastLocked()
	}
}

// fastCandidateLocked returns nil if no path will be fit before the next slow timer.
func (c *comm) fastCandidateLocked() *path {
	if p := c.primary; len(c.paths) == 1 && c.primaryIsUpLocked() && c.life.isOpen() && p.rail.Info.FastPath && c.role.suitsFastPathLocked(p) {
		return p
	}
	return nil
}

// startFastLocked wants the lane locked too.
func (p *path) startFastLocked() {
	c := p.comm
	if p.fast == nil {
		p.fast = &fastPath{path: p, backend: p.backend.(transport.FastPather)}
		p.fast.spec = transport.FastSpec{Link: &p.transit.link.clock, LeastTimed: leastTimed}
		p.conn.Lane().DescribeTo(&p.fast.spec)
	}
	f := p.fast
	if !c.role.fastStateLocked(p, &f.state) {
		return
	}
	f.buffers, f.spec.Buffers = f.buffers[:0], f.spec.Buffers[:0]
	for b := range c.buffers.All() {
		if region := b.Region(p.rail.Rail); region != nil && len(f.buffers) < transport.FastBuffers {
			f.buffers = append(f.buffers, b)
			f.spec.Buffers = append(f.spec.Buffers, transport.FastBuffer{Name: b.Name, Bytes: b.Memory.Bytes, Region: region})
		}
	}
	f.spec.Now = c.engine.uptime()
	if f.handle = f.backend.StartFast(&f.spec, &f.state); f.handle != nil {
		c.armLocked(slow)
		c.mu.fast.Store(f)
	}
}

func (f *fastPath) stopLocked() {
	p := f.path
	failure := f.backend.StopFast(&f.state)
	p.comm.counters.addBytes(p.rail, int(f.state.Bytes))
	if err := p.comm.role.takeOverLocked(f); err != nil {
		p.comm.failLocked(err)
	} else if failure != nil {
		p.failLocked(failure)
	}
}

// openRequests enters a fast path's messages in a comm's table, under the numbers that NCCL has.
func openRequests[T any](f *fastPath, table *requests[T]) flow.FastRequest[T] {
	return func(m *transport.FastMessage) (request *T, buffer *mr.Buffer, data []byte) {
		if m.Buffer != transport.NoBuffer {
			buffer = f.buffers[m.Buffer]
			data = buffer.Memory.Bytes[m.Offset:][:m.Size]
		}
		return table.takeNumber(Request(m.Seq%transport.FastDepth + 1)), buffer, data
	}
}

// confirmedOp returns the operation that a Confirmed event stands for, or zero.
func (p *path) confirmedOp() (op transport.OpID) {
	if f := p.fast; f != nil && len(f.writes) > 0 {
		op = f.writes[0]
		f.writes = slices.Delete(f.writes, 0, 1)
	}
	return op
}

func (s *SendComm) suitsFastPathLocked(p *path) bool {
	return s.flow.SuitsFastPath() && len(s.bulk.plan) == 0 && s.ack.Targets == 1 && p.target == 0 && !s.router.InOutage()
}

func (s *SendComm) fastStateLocked(_ *path, state *transport.FastState) bool {
	return s.flow.FastState(state)
}

func (s *SendComm) takeOverLocked(f *fastPath) error {
	p := f.path
	err := s.flow.TakeOver(&f.state, openRequests(f, &s.requests), func(op flow.Op) {
		f.writes = append(f.writes, p.ledger.Enter(op.Hold, op.Key, len(op.Data)))
		p.pieces++
		p.takeOverTransitLocked(len(op.Data))
	})
	if p.transit.link.count(s.engine.uptime()); f.state.Heard {
		p.timing.Heard()
	}
	s.scheduleLocked()
	return err
}

func (r *RecvComm) suitsFastPathLocked(p *path) bool {
	return r.flow.SuitsFastPath() && len(r.targets) == 1 && (!r.device.flushesUnasked(p.rail) || !r.buffers.HoldsGPUMemory())
}

func (r *RecvComm) fastStateLocked(p *path, state *transport.FastState) bool {
	// A flush does not lock the comm, and so must expect the writes that it will not hear of.
	if r.buffers.HoldsGPUMemory() {
		r.expectFlushLocked(p)
	}
	return r.flow.FastState(state)
}

func (r *RecvComm) takeOverLocked(f *fastPath) error {
	err := r.flow.TakeOver(&f.state, openRequests(f, &r.requests))
	r.doLocked(r.flow.TakeWork(), slow)
	return err
}
