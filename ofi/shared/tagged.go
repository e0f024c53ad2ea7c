package shared

// Without remote writes, a piece is a header and a tagged message. The header
// names the place as a write would; the receiver checks that and posts a receive
// of just that length. It posts one even for a piece that it does not want: a
// large message left unexpected blocks tcp's stream, and elsewhere never ends.

import (
	"weft/endpoint/transport"
	"weft/internal/wire"
)

func (p *path) sendPiece(id transport.OpID, data []byte, in *region, h header) error {
	l := p.lane
	piece, err := l.newOperation(sendPiece, p)
	if err != nil {
		return err
	}
	announcement, err := p.compose(sendSignal, h, nil)
	if err == nil {
		err = l.postOrRefuse(announcement)
	}
	if err != nil {
		l.release(piece)
		return err
	}
	p.piecesSent++
	piece.id, piece.memory, piece.region, piece.word = id, data, in, h.pieceTag()
	return l.postOrQueue(piece)
}

// expectPiece answers a header. p is nil if the path is closed.
func (l *lane) expectPiece(p *path, h *header) error {
	if h.length == 0 || h.length > wire.MaxPiece || alias(h.to.Path) == 0 || !l.rail.tagged {
		p.fail(breach("a tagged piece of %d bytes", h.length))
		return nil
	}
	in, memory := l.rail.resolve(h.target, int(h.length))
	if in == nil {
		p.fail(breach("a piece of %d bytes at offset %d lies in no writable region", h.length, h.target.Address))
	}
	if p == nil || p.failure != nil {
		return l.discard(p, h.pieceTag())
	}
	op, err := l.newOperation(receivePiece, p)
	if err != nil {
		return err
	}
	op.memory, op.region, op.word, op.notice = memory, in, h.pieceTag(), h.notice
	return l.postOrQueue(op)
}

func (l *lane) discard(p *path, tag uint64) error {
	waste, err := l.slots.wasteSlot(l.rail)
	if err != nil {
		return err
	}
	op, err := l.newOperation(discardPiece, p)
	if err != nil {
		return err
	}
	op.memory, op.region, op.word = waste.space, waste.region, tag
	return l.postOrQueue(op)
}

// withdraw takes the engine's memory out of an operation that is still queued.
// The peer has been promised a piece, or has sent one, so the operation stays.
func (l *lane) withdraw(op *operation) error {
	waste, err := l.slots.wasteSlot(l.rail)
	if err != nil {
		return err
	}
	op.count(l, -1)
	op.memory, op.region = waste.space, waste.region
	if op.kind == receivePiece {
		op.kind = discardPiece
	} else {
		op.kind, op.memory = sendSignal, op.memory[:0]
	}
	return nil
}
