package shared

// Without remote writes, a piece is a header and a tagged message. The header
// names the place as a write would; the receiver checks that and posts a receive
// of just that length. It posts one even for a piece that it does not want: a
// large message left unexpected blocks tcp's stream, and elsewhere never ends.
// early.go has the receives that are posted sooner.

import (
	"errors"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
)

func (p *path) sendPiece(id transport.OpID, data []byte, in *region, h header) error {
	l := p.lane
	op, err := l.newOperation(sendPiece, p)
	if err != nil {
		return err
	}
	headerOp, err := p.compose(sendSignal, h, nil)
	if err == nil {
		err = l.postOrBusy(headerOp)
	}
	if err != nil {
		l.release(op)
		return err
	}
	p.piecesSent++
	op.id, op.memory, op.region, op.tagOrData = id, data, in, pieceTag(h.to, h.piece)
	return l.postOrQueue(op)
}

// expectPiece answers a header. p is nil if the path is closed.
func (l *lane) expectPiece(p *path, h *header) error {
	if h.length == 0 && !l.rail.desc.Expects || h.length > wire.MaxPiece || shortID(h.to.Path) == 0 || !l.rail.tagged {
		p.fail(protocolError("a tagged piece of %d bytes", h.length))
		return nil
	}
	tag := pieceTag(h.to, h.piece)
	if l.announceEarly(p, h, tag) {
		return nil
	}
	in, memory := l.rail.resolve(h.target, int(h.length))
	if in == nil && h.length > 0 {
		p.fail(protocolError("a piece of %d bytes at offset %d lies in no writable region", h.length, h.target.Address))
	}
	if p == nil || p.failure != nil {
		return l.discard(p, tag)
	}
	op, err := l.newOperation(receivePiece, p)
	if err != nil {
		return err
	}
	op.memory, op.region, op.tagOrData, op.piece = memory, in, tag, h.piece
	return l.postOrQueue(op)
}

func (l *lane) discard(p *path, tag uint64) error {
	sink, err := l.discardBuffer()
	if err != nil {
		return err
	}
	op, err := l.newOperation(discardPiece, p)
	if err != nil {
		return err
	}
	op.memory, op.region, op.tagOrData = sink.spec.Memory, sink, tag
	return l.postOrQueue(op)
}

// discardBuffer is mapped on first need.
func (l *lane) discardBuffer() (*region, error) {
	if l.discarded == nil {
		memory, err := sys.Map(wire.MaxPiece)
		if err != nil {
			return nil, err
		}
		if l.discarded, err = l.rail.registerOwn(memory); err != nil {
			return nil, errors.Join(err, sys.Unmap(memory))
		}
	}
	return l.discarded, nil
}

// withdraw takes the engine's memory out of an operation that is still queued.
// The peer has been promised a piece, or has sent one, so the operation stays.
func (l *lane) withdraw(op *operation) error {
	sink, err := l.discardBuffer()
	if err != nil {
		return err
	}
	op.count(l, -1)
	op.memory, op.region = sink.spec.Memory, sink
	if op.kind == receivePiece {
		op.kind = discardPiece
	} else {
		op.kind, op.memory = sendSignal, op.memory[:0]
	}
	return nil
}
