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
		to, notice, length := l.rail.unpackData(c.Data, c.Length)
		if p := l.paths[to]; p != nil {
			p.landed(notice, length)
		}
		return
	}
	op := l.operations.find(c.Context)
	switch {
	case op == nil:
	case op.state != posted:
		op.path.tell(transport.Event{Kind: transport.Completed, Op: op.id}, nil) // the ledger knows it no more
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
		p.tell(transport.Event{Kind: transport.Completed, Op: op.id}, nil)
	case writeQuietly:
		p.confirm(op)
	case receiveMessage:
		l.hear(op, length)
	case receivePiece:
		if length != len(op.memory) {
			p.fail(errPeerStopped) // and withdrew this piece
		}
		p.landed(op.notice, length)
	case discardPiece:
		if p != nil {
			p.piecesArrived++
		}
	case sendSignal:
	}
}

func (p *path) landed(notice wire.PieceID, length int) {
	p.piecesArrived++
	p.tell(transport.Event{Kind: transport.Landed, Piece: notice, Length: length}, nil)
}

// hear acts on a message, unless it is a stranger's.
func (l *lane) hear(op *operation, length int) {
	h := readHeader(op.memory)
	if length < headerSize || length > len(op.memory) || h.to.Secret != l.secret {
		return
	}
	p := l.paths[alias(h.to.Path)]
	if p != nil && p.here != h.to {
		p = nil
	}
	op.path = p
	switch {
	case h.kind == announcesPiece:
		l.broken = cmp.Or(l.broken, l.expectPiece(p, &h))
	case p == nil:
	case h.kind == carriesMessage:
		p.deliver(h.number, op.memory[headerSize:length], op.slot)
		op.slot = nil
	case h.kind == confirmsPiece && l.rail.confirms:
		p.landed(h.notice, int(h.length))
	case h.kind == saysStop:
		p.fail(errPeerStopped)
		p.sayBye()
	case h.kind == saysBye:
		p.heardBye, p.piecesDue = true, h.number
	default:
		p.fail(breach("a header of kind %d", h.kind))
	}
}

// failed ignores an error that belongs to no operation: whoever posted the
// transfer gets one too.
func (l *lane) failed(f *libfabric.Failure) {
	op := l.operations.find(f.Context)
	if op == nil || op.state != posted {
		return
	}
	var cause error = f.Err
	cancelled := errors.Is(f.Err, unix.ECANCELED)
	if cancelled {
		cause = errors.New("the provider gave up a transfer, as it does when the connection beneath is lost")
	}
	takenBack := cancelled && op.kind == receivePiece && op.path.failure != nil
	cause = l.judge(op.kind, cause)
	l.release(op)
	op.path.fail(cause)
	if takenBack {
		l.broken = cmp.Or(l.broken, l.discard(nil, op.word))
	}
}
