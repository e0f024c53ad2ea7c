package flow

// The receiver's side of streaming, which stream.go describes.

import (
	"math/bits"

	"weft/internal/fault"
	"weft/internal/wire"
)

// pieceSet is a set of one send's pieces.
type pieceSet [wire.MaxPieces / 64]uint64

// add reports whether the piece was missing.
func (s *pieceSet) add(index int) bool {
	word, bit := &s[index/64], uint64(1)<<(index%64)
	isNew := *word&bit == 0
	*word |= bit
	return isNew
}

func (s *pieceSet) len() int { return bits.OnesCount64(s[0]) + bits.OnesCount64(s[1]) }

// Stream is where one path is among the pieces that it brings. The zero value is
// between two.
type Stream struct {
	piece  wire.Piece
	paused bool
	buffer *RecvBuffer // being filled
}

// Paused reports whether the path waits for a receive to be posted.
func (s *Stream) Paused() bool { return s.paused }

// Resume ends the pause, and reports whether there was one. The path then asks again.
func (s *Stream) Resume() (wasPaused bool) {
	wasPaused, s.paused = s.paused, false
	return wasPaused
}

// Place returns the memory for a path's next piece. Nil pauses the path until the
// receiver asks for ResumePaths.
func (r *Receiver) Place(s *Stream, piece *wire.Piece) ([]byte, error) {
	if !piece.Valid() || s.buffer != nil {
		return nil, wire.ProtocolErrorf("piece %d of %v, with %d bytes cut every %d", piece.Index, piece.Key, piece.Total, piece.Size)
	}
	if s.piece, r.sawLarge = *piece, true; !r.placed {
		r.placed, r.streamTag = true, piece.Key.Tag
	}
	b, err := r.bufferFor(piece)
	switch {
	case err != nil:
		return nil, err
	case b == nil:
		s.paused, r.anyPaused = true, true
		return nil, nil
	case int(piece.Total) > len(b.Data):
		return nil, oversized(b.key, int(piece.Total), len(b.Data))
	case b.claimed.len() == 0:
		b.total, b.pieceSize = piece.Total, piece.Size
	}
	if piece.Total != b.total || piece.Size != b.pieceSize || !b.claimed.add(int(piece.Index)) {
		return nil, wire.ProtocolErrorf("piece %d of %v came twice, or does not fit the others", piece.Index, b.key)
	}
	s.buffer = b
	return piece.Of(b.Data), nil
}

// bufferFor returns nil for a piece that must wait.
func (r *Receiver) bufferFor(piece *wire.Piece) (*RecvBuffer, error) {
	if early := r.unexpected.find(piece.Key); early != nil {
		return early, nil
	}
	if i := r.posted.find(piece.Key); i >= 0 {
		return r.posted.at(i).value, nil
	}
	if r.sequences.issued(piece.Key) {
		return nil, wire.ProtocolErrorf("a piece of %v, whose receive is done", piece.Key)
	}
	if r.work |= StartTimer; !piece.Copied {
		return nil, nil
	}
	return r.unexpected.add(r.pool, piece)
}

// HandlePlaced counts the piece that Place last gave memory to. A buffer that is now
// full joins the path's acks, unless its send does not wait for that.
func (r *Receiver) HandlePlaced(s *Stream, acks *Acks) (err error) {
	b := s.buffer
	if s.buffer = nil; b == nil {
		return fault.System.Errorf("a piece has landed that was not being read: a completion is unknown or came twice")
	}
	if b.seen.add(int(s.piece.Index)); b.seen.len() < s.piece.Count() {
		return nil
	}
	if b.size = int(b.total); b.slot != nil {
		if i := r.posted.find(b.key); i >= 0 {
			_, err = r.deliverUnexpected(r.posted.at(i).value)
		}
		return err
	}
	r.unlist(b)
	if r.noteLarge(); s.piece.Copied {
		r.ackLate(b.key, b.size)
		b.complete()
	} else {
		acks.due = append(acks.due, b)
	}
	return nil
}

func (r *Receiver) resumePaths() {
	if r.anyPaused {
		r.anyPaused = false
		r.work |= ResumePaths
	}
}
