package shared

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// unknownCompletion names no operation, so the engine's ledger reports it, with
// what the path has outstanding.
var unknownCompletion = transport.Event{Kind: transport.Completed}

var errPeerStopped = errors.New("the peer has stopped using it")

func (l *lane) completed(c *libfabric.Completion) {
	if c.Flags&libfabric.RemoteWrite != 0 {
		to, piece, length := l.rail.unpackData(c.Data, c.Length)
		if p := l.paths[to]; p != nil {
			p.landed(piece, length)
		}
		return
	}
	op := l.operations.find(c.Context)
	switch {
	case op == nil:
	case op.state != posted:
		op.path.emit(transport.Event{Kind: transport.Completed, Op: op.id}, nil) // the ledger reports it as doubled
	default:
		l.finish(op, int(c.Length))
		l.release(op)
	}
}

func (l *lane) finish(op *operation, length int) {
	p := op.path
	switch op.kind {
	case sendMessage, sendConfirmation, sendPiece, writePiece, readBack:
		l.readWorked = l.readWorked || op.kind == readBack
		p.emit(transport.Event{Kind: transport.Completed, Op: op.id}, nil)
	case writePlain:
		p.confirm(op)
	case receiveMessage:
		l.handleMessage(op, length)
	case receivePiece:
		if l.isEarly(op) {
			l.early[op.tagOrData] = earlyReceive{length: length}
		} else {
			p.received(op.piece, length, len(op.memory))
		}
	case discardPiece:
		if p != nil {
			p.piecesArrived++
		}
	case sendSignal:
	}
}

// received takes a tagged piece, whose header has announced a length.
func (p *path) received(piece wire.PieceID, length, announced int) {
	if length != announced {
		p.fail(errPeerStopped) // and withdrew this piece
	}
	p.landed(piece, length)
}

func (p *path) landed(piece wire.PieceID, length int) {
	p.piecesArrived++
	p.emit(transport.Event{Kind: transport.Landed, Piece: piece, Length: length}, nil)
}

// handleMessage ignores a message that lacks the endpoint's secret.
func (l *lane) handleMessage(op *operation, length int) {
	h := readHeader(op.memory)
	if length < headerSize || length > len(op.memory) || h.to.Secret != l.secret {
		return
	}
	p := l.paths[shortID(h.to.Path)]
	if p != nil && p.local != h.to {
		p = nil
	}
	op.path = p
	switch {
	case h.kind == pieceHeader:
		l.broken = cmp.Or(l.broken, l.expectPiece(p, &h))
	case p == nil:
	case h.kind == messageHeader:
		p.deliver(h.number, op.memory[headerSize:length], op.slot)
		op.slot = nil
	case h.kind == confirmHeader && l.rail.confirms:
		p.landed(h.piece, int(h.length))
	case h.kind == stopHeader:
		p.fail(errPeerStopped)
		p.sendFin()
	case h.kind == finHeader:
		p.gotFin, p.piecesDue = true, h.number
	default:
		p.fail(protocolError("a header of kind %d", h.kind))
	}
}

// failed ignores an error that belongs to no operation: whoever posted the
// transfer gets one too.
func (l *lane) failed(f *libfabric.Failure) {
	op := l.operations.find(f.Context)
	if op == nil || op.state != posted {
		return
	}
	cause := f.Err
	cancelled := errors.Is(f.Err, unix.ECANCELED)
	if cancelled {
		cause = errors.New("the provider gave up a transfer, as it does when the connection beneath is lost")
	}
	withdrawn := cancelled && op.kind == receivePiece && op.path.failure != nil
	if l.isEarly(op) {
		// No piece has been promised. If a header comes, it has the piece discarded, unless that has just failed.
		if withdrawn = false; cancelled {
			delete(l.early, op.tagOrData)
		} else {
			l.early[op.tagOrData] = earlyReceive{}
		}
	}
	cause = l.classify(op.kind, cause)
	l.release(op)
	op.path.fail(cause)
	if withdrawn {
		l.broken = cmp.Or(l.broken, l.discard(nil, op.tagOrData))
	}
}
