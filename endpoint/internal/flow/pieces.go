package flow

// A granted send, from its cutting to its acknowledgement.

import (
	"time"

	"weft/internal/wire"
)

func (s *Sender) startWrite(r *Send, grant *wire.Grant) error {
	if len(r.data) == 0 {
		// Nothing can be written, and the grant is proof of room for it.
		return s.sendSmall(r)
	}
	if !r.wasGranted {
		r.since = time.Time{} // it waits for something else now
	}
	r.grant, r.cut, r.inFlight, r.arrived = *grant, 0, 0, false
	r.wasGranted, r.waited = true, false
	s.writing.add(r.key, r)
	s.cutting.push(r)
	s.uncut++
	return nil
}

// NeedsCut reports whether a send has got its grant and waits for Cut.
func (s *Sender) NeedsCut() bool { return s.uncut > 0 }

// Cut divides the oldest such send among paths, and returns its count of pieces.
// Zero paths means that the primary path is alone.
func (s *Sender) Cut(paths int) (pieces int) {
	r := *s.cutting.at(s.cutting.len() - s.uncut)
	s.uncut--
	r.pieceSize = pieceSize(len(r.data), paths, s.config.PieceSize)
	return divideUp(len(r.data), r.pieceSize)
}

func pieceSize(size, paths, least int) int {
	if paths == 0 {
		return wire.MaxPiece
	}
	// A message is quickest when every path has one equal part of it. Parts much
	// longer than the rail asks for would keep a slow path's share from the others.
	piece := min(divideUp(size, paths), wire.MaxPiece)
	if least > 0 {
		piece = min(max(piece, least), 2*least)
	}
	piece = max(piece, divideUp(size, wire.MaxPieces))
	return divideUp(piece, wire.PieceAlignment) * wire.PieceAlignment
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// HasPieces reports whether NextPiece may be called.
func (s *Sender) HasPieces() bool { return s.cutting.len() > s.uncut }

// IsWriting reports whether a granted send is under way.
func (s *Sender) IsWriting() bool { return s.writing.len() > 0 }

// NextPiece fills op with the next piece, for a path that writes to this one of
// the grant's targets.
func (s *Sender) NextPiece(op *Op, target int) {
	r := *s.cutting.at(0)
	start, end := r.cut, min(r.cut+r.pieceSize, len(r.data))
	last := end == len(r.data)
	op.Hold, op.Key, op.Data, op.Memory = Hold{send: r}, r.key, r.data[start:end], r.buffer.Registration
	op.Target = r.grant.Targets[target]
	op.Target.Address += uint64(start)
	op.Piece = wire.NewPieceID(r.grant.Buffer, start/r.pieceSize, last)
	r.cut = end
	r.inFlight++
	if last {
		s.cutting.pop()
	}
}

// RetirePiece takes a piece that the back end no longer reads. It has either
// completed, or lost its path.
func (s *Sender) RetirePiece(piece Hold, completed bool) {
	r := piece.send
	if r.inFlight--; completed {
		r.stalled = 0
	}
	s.completeIfDone(r)
}

// handleDone takes the receiver's word that a send has landed whole.
func (s *Sender) handleDone(key wire.Key) error {
	i := s.writing.find(key)
	if i < 0 {
		return wire.ProtocolErrorf("it acknowledged %v, which is not being written", key)
	}
	r := s.writing.at(i).value
	if r.arrived || r.cut < len(r.data) {
		return wire.ProtocolErrorf("it acknowledged %v twice or too soon", key)
	}
	r.arrived = true
	s.completeIfDone(r)
	return nil
}

func (s *Sender) completeIfDone(r *Send) {
	if r.arrived && r.inFlight == 0 {
		s.writing.take(r.key)
		r.complete()
	}
}
