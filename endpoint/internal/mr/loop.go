package mr

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"weft/endpoint/internal/poll"
	"weft/endpoint/transport"
	"weft/internal/sys"
)

// ErrNoLoop is why a read cannot be posted.
var ErrNoLoop = errors.New("its connection to itself is lost")

// loop is the connection of a lane to itself, through which one comm's flushes
// read. The lane's lock guards it.
type loop struct {
	conn    poll.Conn
	flusher *Flusher
	rail    *Rail
	backend transport.Loop
	queue   readQueue
	waiting []Read // for room in the back end
	posted  map[transport.OpID]Read
	lastOp  transport.OpID
}

// HasLoop reports whether the rail's loop is open.
func (f *Flusher) HasLoop(rail *Rail) bool { return f.rails[rail.Index].loop.Load() != nil }

// OpenLoop opens the rail's loop on a lane, unless it is open. The caller holds no lock.
func (f *Flusher) OpenLoop(rail *Rail, lane *poll.Lane) (err error) {
	state := &f.rails[rail.Index]
	state.opening.Lock()
	defer state.opening.Unlock()
	f.withLoop(rail.Index, func(old *loop) { old.conn.AwaitCloseLocked() })
	lane.Lock()
	defer lane.Unlock()
	if err := lane.Err(); err != nil || f.HasLoop(rail) {
		return err
	}
	o := &loop{flusher: f, rail: rail, posted: map[transport.OpID]Read{}}
	if o.backend, err = lane.NewLoopLocked(&o.conn, o); err != nil {
		return fmt.Errorf("connect %s to itself, to flush GPU memory: %w", rail.Info.Name, err)
	}
	if state.loop.Store(o); f.closed.Load() { // while the lane was unlocked
		return errors.Join(ErrAborted, o.closeLocked())
	}
	return nil
}

// Post starts a read. It returns false if the rail has no loop. The caller holds no lock.
func (f *Flusher) Post(rail *Rail, read Read) bool {
	return f.withLoop(rail.Index, func(o *loop) {
		o.waiting = append(o.waiting, read)
		if err := o.conn.Lane().Err(); err != nil {
			o.retireLocked(err)
		} else {
			o.Pump()
		}
	})
}

// QueueLocked is Post for the read of a write that has just landed. Its caller holds some lane's lock too.
func (f *Flusher) QueueLocked(rail *Rail, read Read) bool {
	f.rails[rail.Index].fenced = false
	o := f.rails[rail.Index].loop.Load()
	if o == nil || !o.queue.add(read) {
		return false
	}
	o.conn.Schedule()
	return true
}

// readQueue passes reads to a loop from a path, which may lie on another lane.
type readQueue struct {
	mu     sys.SpinMutex
	reads  []Read
	closed bool
}

func (q *readQueue) add(read Read) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.reads = append(q.reads, read)
	}
	return !q.closed
}

// moveTo appends the reads to list. After the last move, add refuses.
func (q *readQueue) moveTo(list []Read, last bool) []Read {
	q.mu.Lock()
	defer q.mu.Unlock()
	list = append(list, q.reads...)
	q.reads, q.closed = q.reads[:0], q.closed || last
	return list
}

// CloseLoop gives up the rail's loop, whose reads may never end. The caller holds no lock.
func (f *Flusher) CloseLoop(rail *Rail, cause error) {
	f.withLoop(rail.Index, func(o *loop) { o.retireLocked(cause) })
}

// Abort closes each loop that still reads b, or every loop if b is nil, and then
// fails all flushes. The caller holds no lock.
func (f *Flusher) Abort(b *Buffer) (err error) {
	if b == nil {
		f.closed.Store(true)
	}
	for index := range f.rails {
		f.withLoop(index, func(o *loop) {
			if b == nil || slices.ContainsFunc(o.unfinishedLocked(), func(read Read) bool { return read.Buffer == b }) {
				f.fail(o.rail, ErrAborted)
				err = errors.Join(err, o.closeLocked())
			}
		})
	}
	return err
}

// withLoop calls do with the loop's lane locked, if there is a loop.
func (f *Flusher) withLoop(rail int, do func(*loop)) bool {
	o := f.rails[rail].loop.Load()
	if o == nil {
		return false
	}
	o.conn.Lane().Lock()
	defer o.conn.Lane().Unlock()
	do(o)
	return true
}

// Pump implements poll.Handler.
func (o *loop) Pump() (moved bool) {
	o.waiting = o.queue.moveTo(o.waiting, false)
	for len(o.waiting) > 0 && !o.conn.IsClosingLocked() {
		switch err := o.postLocked(o.waiting[0]); {
		case errors.Is(err, transport.ErrBusy):
			o.conn.Schedule()
			return moved
		case err != nil:
			o.retireLocked(err)
		default:
			o.posted[o.lastOp] = o.waiting[0]
			o.waiting = slices.Delete(o.waiting, 0, 1)
		}
		moved = true
	}
	return moved
}

func (o *loop) postLocked(read Read) error {
	if !o.conn.IsOpenLocked() {
		return ErrNoLoop
	}
	if err := o.flusher.owner.CheckLink(o.rail); err != nil {
		return err
	}
	region, err := read.Buffer.On(o.rail)
	if err != nil {
		return err
	}
	o.lastOp++
	return o.backend.Read(o.lastOp, read.Data, region)
}

// HandleEvent implements poll.Handler.
func (o *loop) HandleEvent(event *transport.Event) {
	switch read, known := o.posted[event.Op]; {
	case event.Kind == transport.Completed && known:
		delete(o.posted, event.Op)
		o.flusher.rails[o.rail.Index].misses.Store(0)
		read.Pending.Dec()
	case event.Kind == transport.Down:
		o.retireLocked(event.Err)
	default:
		o.flusher.fail(o.rail, fmt.Errorf("a completion is unknown or came twice (operation %#x)", event.Op))
	}
}

// Abort implements poll.Handler. The lane's Down event has closed the loop already.
func (o *loop) Abort() {}

func (o *loop) unfinishedLocked() []Read {
	o.waiting = o.queue.moveTo(o.waiting, !o.conn.IsOpenLocked())
	return slices.AppendSeq(slices.Clone(o.waiting), maps.Values(o.posted))
}

// retireLocked closes the loop, and then leaves its unfinished reads to a fence. It does not wait.
func (o *loop) retireLocked(cause error) {
	lost := func(err error) {
		unfinished := o.unfinishedLocked()
		o.flusher.owner.LoopLost(o.rail, unfinished, cause, o.forgetLocked(err))
	}
	if o.conn.IsOpenLocked() {
		o.conn.CloseSoonLocked(lost)
	} else if !o.conn.IsClosingLocked() {
		lost(nil)
	}
}

func (o *loop) closeLocked() (err error) {
	if o.conn.AwaitCloseLocked(); o.conn.IsOpenLocked() {
		err = o.conn.CloseLocked()
	}
	return o.forgetLocked(err)
}

// forgetLocked takes the result of the loop's close.
func (o *loop) forgetLocked(closeErr error) error {
	o.waiting = nil
	clear(o.posted)
	o.flusher.rails[o.rail.Index].loop.CompareAndSwap(o, nil)
	if closeErr != nil {
		return fmt.Errorf("close a flush connection: %w", closeErr)
	}
	return nil
}
