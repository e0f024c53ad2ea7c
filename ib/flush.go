package ib

import (
	"errors"
	"sync"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/sys"
)

// loopDepth is far more than NCCL has flushes outstanding. Any more wait in the engine.
const loopDepth = 256

// flushingLane is a lane that offers loops.
type flushingLane struct {
	*lane
	mapping sync.Mutex
	sink    *region // where every loop's reads land, and what it writes to a scratch buffer
}

// loop is a queue pair connected to itself.
type loop struct {
	*pair
	sink *region
}

func (l *flushingLane) NewLoop(id transport.PathID) (transport.Loop, error) {
	if err := l.mapSink(); err != nil {
		return nil, err
	}
	p, err := l.newPair(id, loopDepth, verbs.RemoteRead|verbs.RemoteWrite, 0)
	if err != nil {
		return nil, err
	}
	if err := p.connectToSelf(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return loop{p, l.sink}, nil
}

func (l *flushingLane) mapSink() error {
	l.mapping.Lock()
	defer l.mapping.Unlock()
	if l.sink != nil {
		return nil
	}
	b, err := l.mapBuffer(1)
	l.sink = b.region
	return err
}

func (p *pair) connectToSelf() error {
	r := p.lane.rail
	self, sourceIndex, err := r.newOffer(p.raw)
	if err != nil {
		return err
	}
	self.ServiceLevel, self.TrafficClass = r.classes(transport.PathSpec{TrafficClass: transport.NoTrafficClass})
	if err := p.raw.ToRTR(r.destination(self, self, sourceIndex, true)); err != nil {
		return err
	}
	return p.raw.ToRTS(self.PSN, r.settings.Timeout, r.settings.RetryCount)
}

func (o loop) Read(op transport.OpID, memory []byte, from transport.Region) error {
	if !o.hasRoom(2, 0) {
		return transport.ErrBusy
	}
	target := from.(*region)
	request := verbs.Request{
		Address: o.sink.address, Length: 1, Key: o.sink.keys.LocalKey,
		RemoteAddress: uint64(sys.AddressOf(memory)), RemoteKey: target.keys.RemoteKey,
	}
	if scratch := target.scratch; scratch != nil {
		request.Opcode, request.RemoteAddress, request.RemoteKey = verbs.Write, scratch.address, scratch.keys.RemoteKey
		if err := o.add(&request, posted{gpu: true}); err != nil {
			return err
		}
	}
	request.Opcode = verbs.Read
	if err := o.add(&request, posted{op: op, last: true, gpu: true}); err != nil {
		return err
	}
	return o.Submit()
}
