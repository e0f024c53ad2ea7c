package endpoint

// The connections to self through which flushes read.

import (
	"fmt"

	"weft/internal/fault"
)

// loop is a comm's connection to itself on one lane, whose mutex guards it.
type loop struct {
	comm    *RecvComm
	lane    *lane
	id      PathID
	backend Loop
	reads   map[OpID]read
	lastOp  OpID
	closed  bool
}

type read struct {
	request *progress
	buffer  *Buffer
}

// loopOn returns the comm's loop on a rail, or nil if that needs no flush.
func (r *RecvComm) loopOn(rail *rail) (*loop, error) {
	f := &r.flusher
	if o := f.loops[rail.index].Load(); o != nil {
		return o, nil
	}
	l, err := rail.lane(callerLane)
	if err != nil {
		return nil, err
	}
	flusher, needed := l.backend.(Flusher)
	if !needed {
		return nil, nil
	}
	f.opening.Lock()
	defer f.opening.Unlock()
	if o := f.loops[rail.index].Load(); o != nil {
		return o, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &loop{comm: r, lane: l, id: l.unusedID(), reads: map[OpID]read{}}
	if o.backend, err = flusher.NewLoop(o.id); err != nil {
		return nil, fmt.Errorf("connect %s to itself, to flush GPU memory: %w", rail.info.Name, err)
	}
	l.loops[o.id] = o
	r.locked(func() { r.useLane(l) })
	f.loops[rail.index].Store(o)
	return o, nil
}

func (o *loop) read(request *progress, buffer *Buffer, data []byte) error {
	if o.closed || !o.lane.usable() {
		return nil // see renewLoops
	}
	region, err := buffer.on(o.lane.rail)
	if err == nil {
		o.lastOp++
		err = o.backend.Read(o.lastOp, data, region)
	}
	if err != nil {
		return fmt.Errorf("flush GPU memory on %s: %w", o.lane.rail.info.Name, err)
	}
	request.pending.Inc()
	o.reads[o.lastOp] = read{request, buffer}
	return nil
}

func (o *loop) handle(event *Event) {
	posted, known := o.reads[event.Op]
	switch {
	case event.Kind == Completed && known:
		delete(o.reads, event.Op)
		posted.request.pending.Dec()
	case event.Kind == Down && o.lane.rail.linkDown.Load():
		// As in renewLoops.
		o.comm.flusher.wrote[o.lane.rail.index].Store(false)
		o.retire()
	case event.Kind == Down:
		o.fail(event.Err)
	default:
		o.fail(fmt.Errorf("a completion is unknown or came twice (operation %#x)", event.Op))
	}
}

func (o *loop) fail(cause error) {
	o.comm.flusher.failure.CompareAndSwap(nil, o.comm.describe(fault.System.Errorf("flush GPU memory on %s: %w", o.lane.rail.info.Name, cause)))
}

// fenceFlushes closes each loop that still reads b, or every loop if b is nil.
func (r *RecvComm) fenceFlushes(b *Buffer) {
	for i := range r.flusher.loops {
		if o := r.flusher.loops[i].Load(); o != nil {
			o.fence(b)
		}
	}
}

func (o *loop) fence(b *Buffer) {
	o.lane.mu.Lock()
	defer o.lane.mu.Unlock()
	inUse := b == nil
	for _, posted := range o.reads {
		inUse = inUse || posted.buffer == b
	}
	if inUse {
		o.fail(errAborted)
		clear(o.reads)
		o.retire()
	}
}

// renewLoops follows the fence of every path. A rail that has failed cannot be
// read through; there the fence, which has the NIC finish with the connection,
// stands in for the flush.
func (r *RecvComm) renewLoops() {
	for i, rail := range r.engine.rails {
		if o := r.flusher.loops[i].Load(); o != nil && rail.linkDown.Load() {
			r.flusher.wrote[i].Store(false)
			o.lane.mu.Lock()
			o.retire()
			o.lane.mu.Unlock()
		}
	}
}

// retire closes the loop, and lets go of the requests that waited for it.
func (o *loop) retire() {
	if o.closed || o.comm.engine.halted.Load() {
		return
	}
	o.closed = true
	delete(o.lane.loops, o.id)
	o.comm.flusher.loops[o.lane.rail.index].Store(nil)
	if err := o.backend.Close(); err != nil {
		o.comm.warn(fmt.Sprintf("close a flush connection: %v", err))
	}
	for _, posted := range o.reads {
		posted.request.pending.Dec()
	}
	clear(o.reads)
}
