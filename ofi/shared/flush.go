package shared

import (
	"cmp"
	"fmt"

	"weft/endpoint/transport"
)

// flushingLane is the lane of a rail that takes GPU memory.
type flushingLane struct{ *lane }

// loop is a path to the lane's own endpoint, whichever that is at the time.
type loop struct{ path *path }

func (l flushingLane) NewLoop(id transport.PathID) (transport.Loop, error) {
	l.lock.Lock()
	defer l.lock.Unlock()
	p := &path{lane: l.lane, lock: l.lock, id: id}
	l.loops[p] = struct{}{}
	return loop{p}, nil
}

func (o loop) Read(id transport.OpID, memory []byte, in transport.Region) error {
	p := o.path
	if p.failure == nil && p.lane.isGreeting() {
		return transport.ErrBusy
	}
	if p.failure == nil {
		p.local.Secret = p.lane.secret
		p.failure = p.lane.classify(readBack, o.post(id, memory, in.(*region)))
	}
	return p.failure
}

func (o loop) post(id transport.OpID, memory []byte, in *region) (err error) {
	p, l := o.path, o.path.lane
	if l.broken != nil {
		return l.broken
	}
	if p.peer, err = l.ep.Insert(l.ep.Name); err != nil {
		return err
	}
	op, err := l.newMessage(readBack, p)
	if err != nil {
		return err
	}
	op.id, op.memory, op.target = id, op.memory[:1], in.targetOf(memory)
	return l.postOrQueue(op)
}

// classify takes an operation's failure. A provider's errors do not tell a lost link
// from a NIC that may not touch the GPU, and whose writes vanished. So no fence may
// stand in for a read until one has worked.
func (l *lane) classify(kind operationKind, cause error) error {
	if cause != nil && kind == readBack && !l.readWorked {
		return transport.Permanent(cause)
	}
	return cause
}

// Close ends the endpoint if a read through it has failed. The engine then counts on
// a fence, and the close of a path does nothing to writes that have landed.
func (o loop) Close() error {
	p, l := o.path, o.path.lane
	p.lock.Lock()
	defer p.lock.Unlock()
	defer delete(l.loops, p)
	if cause := cmp.Or(p.failure, l.broken); cause != nil && l.readWorked && p.local.Secret == l.secret {
		p.giveUp(fmt.Sprintf("a flush failed: %v", cause))
	}
	return p.reclaim()
}
