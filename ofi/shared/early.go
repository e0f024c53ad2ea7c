package shared

// On cxi a message that finds no receive takes a scarce match entry, and is copied again or
// fetched later. So the receive of a piece is posted with its grant, where the engine knows
// that the piece will be the whole send. The header still comes, before or after the piece.

import (
	"weft/endpoint/transport"
	"weft/internal/wire"
)

// earlyReceive was posted before its piece's header, which has not come yet.
type earlyReceive struct {
	op     *operation // nil once it has ended
	length int        // of what it got then
}

// Expect implements transport.Expecter. Without room it leaves the receive to the header.
func (p *path) Expect(piece wire.PieceID, memory []byte, in transport.Region) {
	l := p.lane
	// The rest of the queue is for messages, and for the pieces that have been announced.
	if p.failure != nil || len(l.early) >= l.rail.traits.ReceiveQueue/4 {
		return
	}
	op, err := l.newOperation(receivePiece, p)
	if err != nil {
		return
	}
	op.memory, op.region, op.tagOrData, op.piece = memory, in.(*region), pieceTag(p.local, piece), piece
	if l.postOrBusy(op) == nil {
		l.early[op.tagOrData] = earlyReceive{op: op}
	}
}

// announceEarly takes a header, and reports whether its piece has had a receive already. p is nil if the path is closed.
func (l *lane) announceEarly(p *path, h *header, tag uint64) bool {
	length := int(h.length)
	early, found := l.early[tag]
	delete(l.early, tag)
	switch {
	case !found:
	case early.op == nil && p != nil:
		p.received(h.piece, early.length, length)
	case early.op == nil:
	case length > len(early.op.memory):
		p.fail(protocolError("a piece of %d bytes for a buffer of %d", length, len(early.op.memory)))
	default:
		early.op.memory = early.op.memory[:length]
	}
	return found
}

func (l *lane) isEarly(op *operation) bool {
	return op.kind == receivePiece && l.early[op.tagOrData].op == op
}

// cancelEarly asks for the receives back for which no piece has been promised.
func (l *lane) cancelEarly() {
	for _, early := range l.early {
		if early.op != nil {
			l.cancel(early.op)
		}
	}
}
