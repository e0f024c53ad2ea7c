package flow

// A large send, from its cutting to its acknowledgement.

import (
	"cmp"
	"time"

	"weft/internal/wire"
)

// WriteEmptyPieces says whether the paths can. An empty send that has its grant is otherwise a small message.
func (s *Sender) WriteEmptyPieces(can bool) { s.writesEmpty = can }

func (s *Sender) startWrite(r *Send) error {
	if len(r.data) == 0 && !s.writesEmpty {
		return s.sendSmall(r) // the grant is proof of room for it
	}
	if !r.wasGranted {
		r.since = time.Time{} // it waits for something else now
	}
	s.write(r)
	return nil
}

func (s *Sender) write(r *Send) {
	r.cut, r.allCut, r.inFlight, r.arrived, r.unposted = 0, false, 0, false, false
	r.wasGranted, r.waited, r.unconfirmed = true, false, 0
	s.writing.add(r.key, r)
	s.cutting.push(r)
	s.uncut++
}

// NeedsCut reports whether a send may be written and waits for Cut.
func (s *Sender) NeedsCut() bool { return s.uncut > 0 }

// Cut divides the oldest such send among paths, and returns its count of pieces.
// Zero paths means that one path is alone. The bounds are transport.RailInfo's.
func (s *Sender) Cut(paths, minPiece, maxPiece int) (pieces int) {
	r := *s.cutting.at(s.cutting.len() - s.uncut)
	s.uncut--
	size := max(len(r.data), 1) // an empty send is a piece too
	r.pieceSize = pieceSize(size, paths, minPiece, maxPiece)
	return divideUp(size, r.pieceSize)
}

func pieceSize(size, paths, least, most int) int {
	if paths == 0 {
		return wire.MaxPiece
	}
	// A message is quickest when every path has one equal part of it. Parts much
	// longer than the rail asks for would keep a slow path's share from the others.
	piece := min(max(divideUp(size, paths), least), cmp.Or(most, wire.MaxPiece))
	piece = max(piece, divideUp(size, wire.MaxPieces))
	return divideUp(piece, wire.PieceAlignment) * wire.PieceAlignment
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// HasPieces reports whether a piece waits for a path.
func (s *Sender) HasPieces() bool { return s.cutting.len() > s.uncut }

// IsWriting reports whether a large send is under way.
func (s *Sender) IsWriting() bool { return s.writing.len() > 0 }

// WritingSize returns the size of a large send that is under way, or zero.
func (s *Sender) WritingSize(key wire.Key) int {
	if i := s.writing.find(key); i >= 0 {
		return s.writing.at(i).value.Size()
	}
	return 0
}

// NextWrite fills op with the next piece, for a path that writes to this one of
// the grant's targets.
func (s *Sender) NextWrite(op *Op, target int) {
	r, start := s.nextPiece(op)
	if op.Target = r.grant.Targets[target]; len(r.data) > 0 {
		op.Memory = r.buffer.Registration
	}
	op.Target.Address += uint64(start)
	op.ID = wire.NewPieceID(r.grant.Buffer, start/r.pieceSize, r.allCut)
}

// NextPlaced fills op with the next piece, for a path whose receiver places it.
func (s *Sender) NextPlaced(op *Op) {
	r, start := s.nextPiece(op)
	op.Piece = wire.Piece{Key: r.key, Total: uint32(len(r.data)), Size: uint32(r.pieceSize), Index: uint8(start / r.pieceSize), Copied: r.slot != nil}
	s.placed++
	r.lastPiece = s.placed
}

// Placed returns the number of the piece that NextPlaced gave last. They count up.
func (s *Sender) Placed() uint64 { return s.placed }

// Awaited is what the oldest send waits for.
type Awaited struct {
	// Piece is the number of the last that it needs.
	Piece uint64
	// Found is false if there is no such send, and all pieces are needed.
	Found bool
	// Unposted is the receiver's word that it is late.
	Unposted bool
}

// Awaited passes over copied sends, as their acknowledgements come late.
func (s *Sender) Awaited() Awaited {
	for w := range s.writing.all() {
		switch r := w.value; {
		case r.slot != nil || r.arrived:
		case !r.allCut:
			return Awaited{s.placed, true, r.unposted}
		default:
			return Awaited{r.lastPiece, true, r.unposted}
		}
	}
	return Awaited{Piece: s.placed}
}

func (s *Sender) nextPiece(op *Op) (r *Send, start int) {
	r = *s.cutting.at(0)
	start, r.cut = r.cut, min(r.cut+r.pieceSize, len(r.data))
	op.Hold, op.Key, op.Data = Hold{send: r}, r.key, r.data[start:r.cut]
	r.unconfirmed, r.inFlight = r.unconfirmed+1, r.inFlight+1
	if r.allCut = r.cut == len(r.data); r.allCut {
		s.cutting.pop()
	}
	return r, start
}

// RetirePiece takes a piece that the back end no longer reads. It has either
// completed, or lost its path.
func (s *Sender) RetirePiece(piece Hold, completed bool) {
	r := piece.send
	if r.inFlight--; completed {
		r.stalled = 0
	}
	// After Close, a copy would miss the leftovers.
	if allLeft := completed && r.inFlight == 0 && r.allCut; allLeft && r.slot != nil && !r.isCopy && !r.arrived && s.state != closed {
		s.replaceByCopy(r)
	} else {
		s.completeIfDone(r)
	}
}

// handleDone takes the receiver's word that a send has landed whole.
func (s *Sender) handleDone(key wire.Key) error {
	if s.confirmed.acknowledge(key) {
		return nil
	}
	i := s.writing.find(key)
	if i < 0 {
		return wire.ProtocolErrorf("it acknowledged %v, which is not being written", key)
	}
	r := s.writing.at(i).value
	if r.arrived || !r.allCut {
		return wire.ProtocolErrorf("it acknowledged %v twice or too soon", key)
	}
	r.arrived = true
	s.completeIfDone(r)
	return nil
}

func (s *Sender) completeIfDone(r *Send) {
	if r.inFlight > 0 || !r.arrived && !r.isConfirmed() {
		return
	}
	if s.writing.take(r.key); !r.arrived {
		s.confirmed.add(r)
	}
	s.complete(r)
}
