package ib

import (
	"errors"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/sys"
	"weft/internal/wire"
)

// pathDepth holds NCCL's 8 steps of 8 sends, at two requests each.
const pathDepth = 128

// path is a queue pair whose other end is in another process, or this one.
type path struct {
	*pair
	spec          transport.PathSpec
	local, remote offer
	sourceIndex   int
	handshake     handshake
}

func (l *lane) NewPath(spec transport.PathSpec) (transport.Path, error) {
	if err := l.claimSlots(spec.Dials); err != nil {
		return nil, err
	}
	pair, err := l.newPair(spec.ID, pathDepth, verbs.RemoteWrite, verbs.MaxInline)
	if err != nil {
		l.releaseSlots(spec.Dials)
		return nil, err
	}
	p := &path{pair: pair, spec: spec, handshake: handshake{closed: make(chan struct{})}}
	if p.local, p.sourceIndex, err = l.rail.newOffer(pair.raw); err == nil {
		err = l.attachInbox(pair)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.local.ECE = l.ece()
	p.local.ServiceLevel, p.local.TrafficClass = l.rail.classes(spec)
	return p, nil
}

// busy keeps a quarter of the completion queue from paths that have work posted,
// so that those with a stopped peer cannot starve the others, nor flushes.
func (p *path) busy(requests int) bool {
	if p.outstanding() == p.unsignaled {
		return !p.hasRoom(requests, p.lane.entries/8)
	}
	return !p.hasRoom(requests, p.lane.entries/4)
}

func (p *path) Send(op transport.OpID, message []byte, from transport.Region) error {
	if p.busy(1) {
		return transport.ErrBusy
	}
	request := verbs.Request{
		Opcode: verbs.Send, Address: uint64(sys.AddressOf(message)), Length: uint32(len(message)), Key: from.(*region).keys.LocalKey,
	}
	return p.add(&request, posted{op: op, last: true})
}

// InlineLimit implements transport.Inliner.
func (p *path) InlineLimit() int { return p.inline }

// SendInline implements transport.Inliner.
func (p *path) SendInline(message []byte) error {
	if p.busy(1) {
		return transport.ErrBusy
	}
	request := verbs.Request{Opcode: verbs.Send, Flags: verbs.Inline, Length: uint32(len(message))}
	if err := p.add(&request, posted{}); err != nil {
		return err
	}
	// The provider reads the bytes only at Submit.
	last := len(p.batch) - 1
	kept := p.lane.inlined[last][:]
	copy(kept, message)
	p.batch[last].Address = uint64(sys.AddressOf(kept))
	return nil
}

func (p *path) Write(op transport.OpID, data []byte, from transport.Region, target wire.Target, piece wire.PieceID) error {
	if p.busy(2) {
		return transport.ErrBusy
	}
	request, gpu := verbs.Request{Address: uint64(sys.AddressOf(data)), RemoteAddress: target.Address, RemoteKey: uint32(target.Key)}, false
	if source, registered := from.(*region); registered {
		request.Key, gpu = source.keys.LocalKey, source.gpu
	}
	// Switches route only plain writes adaptively, so the piece goes as one, and an
	// empty write brings the immediate. That has no room for what follows the last whole line.
	head := 0
	if len(data) > p.lane.rail.adaptiveAbove {
		head = len(data) / wire.PieceAlignment * wire.PieceAlignment
	}
	if head > 0 {
		request.Opcode, request.Length = verbs.Write, uint32(head)
		if err := p.add(&request, posted{gpu: gpu}); err != nil {
			return err
		}
	}
	if head < len(data) {
		request.Address += uint64(head)
		request.RemoteAddress += uint64(head)
	}
	request.Opcode, request.Length, request.Immediate = verbs.WriteWithImmediate, uint32(len(data)-head), packImmediate(piece, head, len(data))
	return p.add(&request, posted{op: op, last: true, gpu: gpu})
}
