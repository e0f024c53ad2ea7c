package shared

import (
	"cmp"

	"weft/endpoint"
)

// flushingLane is the lane of a rail that takes GPU memory.
type flushingLane struct{ *lane }

// loop is a path to the lane's own endpoint, whichever that is at the time.
type loop struct{ path *path }

func (l flushingLane) NewLoop(id endpoint.PathID) (endpoint.Loop, error) {
	p := &path{lane: l.lane, id: id}
	l.loops[p] = struct{}{}
	return loop{p}, nil
}

func (o loop) Read(id endpoint.OpID, memory []byte, in endpoint.Region) error {
	p, l := o.path, o.path.lane
	if err := cmp.Or(p.failure, l.broken); err != nil {
		return err
	}
	var err error
	if p.peer, err = l.ep.Insert(l.ep.Name); err != nil {
		return err
	}
	op, err := l.newMessage(readBack, p)
	if err != nil {
		return err
	}
	op.id, op.memory, op.target = id, op.slot.space[:1], in.(*region).targetOf(memory)
	return l.postOrQueue(op)
}

func (o loop) Close() error {
	defer delete(o.path.lane.loops, o.path)
	return o.path.reclaim()
}
