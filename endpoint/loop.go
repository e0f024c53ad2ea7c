package endpoint

// The connections to self through which flushes read.

import (
	"errors"
	"fmt"
	"slices"

	"weft/endpoint/transport"
)

var errNoLoop = errors.New("its connection to itself is lost")

// loop is a comm's connection to itself on one lane, whose mutex guards it.
type loop struct {
	comm    *RecvComm
	lane    *lane
	id      transport.PathID
	backend transport.Loop
	waiting queue[read] // for room in the back end
	posted  map[transport.OpID]read
	lastOp  transport.OpID
	closed  bool
}

// read lowers its request's count by one when it has completed.
type read struct {
	request *progress
	buffer  *Buffer
	data    []byte
}

// loopOn returns the comm's loop on a rail. The caller holds no lock.
func (r *RecvComm) loopOn(rail *rail) (*loop, error) {
	current := &r.flusher.rails[rail.index].loop
	if o := current.Load(); o != nil {
		return o, nil
	}
	if rail.linkDown.Load() {
		return nil, errLinkDown
	}
	l, err := rail.lane(callerLane)
	if err != nil {
		return nil, err
	}
	r.flusher.opening.Lock()
	defer r.flusher.opening.Unlock()
	if o := current.Load(); o != nil {
		return o, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.usable() {
		return nil, l.whyUnusable()
	}
	o := &loop{comm: r, lane: l, id: l.unusedID(), posted: map[transport.OpID]read{}}
	if o.backend, err = l.backend.(transport.Flusher).NewLoop(o.id); err != nil {
		return nil, fmt.Errorf("connect %s to itself, to flush GPU memory: %w", rail.info.Name, err)
	}
	l.loops[o.id] = o
	r.locked(func() { r.useLane(l) })
	current.Store(o)
	return o, nil
}

// add leaves the posting to pumpLoops, as the comm may be locked.
func (o *loop) add(wanted read) {
	if o.waiting.push(wanted); !slices.Contains(o.lane.flushing, o) {
		o.lane.flushing = append(o.lane.flushing, o)
	}
}

// pumpLoops posts the reads that wait.
func (l *lane) pumpLoops() {
	l.flushing = slices.DeleteFunc(l.flushing, (*loop).pump)
}

// pump reports whether no read waits any more.
func (o *loop) pump() bool {
	for o.waiting.len() > 0 {
		switch err := o.post(*o.waiting.at(0)); {
		case errors.Is(err, transport.ErrBusy):
			return false
		case err != nil:
			o.retire(err)
		default:
			o.posted[o.lastOp] = o.waiting.pop()
		}
	}
	return true
}

func (o *loop) post(wanted read) error {
	if o.closed {
		return errNoLoop
	}
	if o.comm.failover && o.lane.rail.linkDown.Load() {
		return errLinkDown // the link went as the loop was being made
	}
	region, err := wanted.buffer.on(o.lane.rail)
	if err != nil {
		return err
	}
	o.lastOp++
	return o.backend.Read(o.lastOp, wanted.data, region)
}

func (o *loop) handle(event *transport.Event) {
	switch done, known := o.posted[event.Op]; {
	case event.Kind == transport.Completed && known:
		delete(o.posted, event.Op)
		o.comm.flusher.rails[o.lane.rail.index].misses.Store(0)
		done.request.pending.Dec()
	case event.Kind == transport.Down:
		o.retire(event.Err)
	default:
		o.comm.failFlushes(o.lane.rail, fmt.Errorf("a completion is unknown or came twice (operation %#x)", event.Op))
	}
}

func (o *loop) unfinished() []read {
	reads := slices.Collect(o.waiting.all())
	for _, posted := range o.posted {
		reads = append(reads, posted)
	}
	return reads
}

// retire closes the loop, and leaves its unfinished reads to a fence.
func (o *loop) retire(cause error) {
	r, rail := o.comm, o.lane.rail
	var requests []*progress
	for _, unfinished := range o.unfinished() {
		requests = append(requests, unfinished.request)
	}
	failure := o.close()
	r.locked(func() {
		if r.noteUnfenced(rail, failure); len(requests) > 0 {
			r.awaitFence(rail, cause, requests...)
		}
	})
}

// close forgets the unfinished reads.
func (o *loop) close() error {
	o.waiting = queue[read]{}
	clear(o.posted)
	if o.closed || o.comm.engine.halted.Load() {
		return nil
	}
	o.closed = true
	delete(o.lane.loops, o.id)
	o.comm.flusher.rails[o.lane.rail.index].loop.Store(nil)
	err := o.backend.Close()
	if err != nil {
		o.comm.warn(fmt.Sprintf("close a flush connection: %v", err))
	}
	return err
}

// eachLoop calls do with the loop's lane locked.
func (r *RecvComm) eachLoop(do func(*loop)) {
	visit := func(o *loop) {
		o.lane.mu.Lock()
		defer o.lane.mu.Unlock()
		do(o)
	}
	for i := range r.flusher.rails {
		if o := r.flusher.rails[i].loop.Load(); o != nil {
			visit(o)
		}
	}
}

// abortFlushes closes each loop that still reads b, or every loop if b is nil.
func (r *RecvComm) abortFlushes(b *Buffer) {
	r.eachLoop(func(o *loop) {
		if b == nil || slices.ContainsFunc(o.unfinished(), func(unfinished read) bool { return unfinished.buffer == b }) {
			r.failFlushes(o.lane.rail, errAborted)
			_ = o.close() // every flush has failed already
		}
	})
}

// lostLink retires the loops of rails without a link, as a read there may never end.
func (r *RecvComm) lostLink() {
	r.eachLoop(func(o *loop) {
		if o.lane.rail.linkDown.Load() {
			o.retire(errLinkDown)
		}
	})
}
