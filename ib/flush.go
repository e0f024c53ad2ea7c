package ib

import (
	"errors"

	"weft/endpoint"
	"weft/ib/verbs"
	"weft/internal/hostmem"
)

// loopDepth is as many flushes as the engine lets a comm have.
const loopDepth = 256

// flushingLane is a lane that offers loops.
type flushingLane struct {
	*lane
	sink *region // where every loop's reads land
}

// loop is a queue pair connected to itself.
type loop struct {
	*pair
	sink *region
}

func (l *flushingLane) NewLoop(id endpoint.PathID) (endpoint.Loop, error) {
	if l.sink == nil {
		memory, err := hostmem.Map(1)
		if err != nil {
			return nil, err
		}
		if l.sink, err = l.rail.register(endpoint.Memory{Bytes: memory}); err != nil {
			return nil, err
		}
	}
	p, err := l.newPair(id, loopDepth, verbs.RemoteRead, 0)
	if err != nil {
		return nil, err
	}
	if err := p.connectToSelf(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return loop{p, l.sink}, nil
}

func (p *pair) connectToSelf() error {
	r := p.lane.rail
	self, sourceIndex, err := r.newOffer(p.raw)
	if err != nil {
		return err
	}
	if err := p.raw.Receive(r.destination(self, self, sourceIndex, endpoint.PathSpec{Dials: true, TrafficClass: endpoint.NoTrafficClass})); err != nil {
		return err
	}
	return p.raw.Transmit(self.FirstPacket, r.settings.Timeout, r.settings.RetryCount)
}

func (o loop) Read(op endpoint.OpID, memory []byte, from endpoint.Region) error {
	if !o.hasRoom(1, 0) {
		return endpoint.ErrBusy
	}
	request := verbs.Request{
		Opcode: verbs.Read, Address: o.sink.address, Length: 1, Key: o.sink.keys.LocalKey,
		RemoteAddress: uint64(hostmem.AddressOf(memory)), RemoteKey: from.(*region).keys.RemoteKey,
	}
	if err := o.add(&request, posted{op: op, last: true, gpu: true}); err != nil {
		return err
	}
	return o.Submit()
}
