package flow

// The receiver's side of streaming, which stream.go describes.

import (
	"errors"
	"math/bits"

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
	// One of these is being filled.
	buffer   *RecvBuffer
	leftover *leftover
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
	if !piece.Valid() || s.buffer != nil || s.leftover != nil {
		return nil, wire.ProtocolErrorf("piece %d of %v, with %d bytes cut every %d", piece.Index, piece.Key, piece.Total, piece.Size)
	}
	if s.piece, r.sawLarge = *piece, true; !r.placed {
		r.placed, r.streamTag = true, piece.Key.Tag
	}
	i := r.posted.find(piece.Key)
	switch {
	case r.senderLost && piece.Copied && (r.leftovers[piece.Key] != nil || !r.sequences.issued(piece.Key)):
		var err error
		if s.leftover, err = r.leftoverOf(piece); err != nil {
			return nil, err
		}
		return piece.Of(s.leftover.data), nil
	case i < 0 && r.sequences.issued(piece.Key):
		return nil, wire.ProtocolErrorf("a piece of %v, whose receive is done", piece.Key)
	case i < 0:
		s.paused, r.anyPaused = true, true
		r.work |= StartTimer
		return nil, nil
	}
	b := r.posted.at(i).value
	if int(piece.Total) > len(b.Data) {
		return nil, oversized(b.key, int(piece.Total), len(b.Data))
	}
	if b.claimed.len() == 0 {
		b.total, b.pieceSize = piece.Total, piece.Size
	}
	if piece.Total != b.total || piece.Size != b.pieceSize || !b.claimed.add(int(piece.Index)) {
		return nil, wire.ProtocolErrorf("piece %d of %v came twice, or does not fit the others", piece.Index, b.key)
	}
	s.buffer = b
	return piece.Of(b.Data), nil
}

// HandlePlaced counts the piece that Place last gave memory to. A buffer that is now
// full joins the path's acks, unless its send is done already.
func (r *Receiver) HandlePlaced(s *Stream, acks *Acks) error {
	b, parked := s.buffer, s.leftover
	switch s.buffer, s.leftover = nil, nil; {
	case parked != nil:
		parked.seen.add(int(s.piece.Index))
		return nil
	case b == nil:
		return errors.New("a piece that was not being read: a completion is unknown or came twice")
	}
	if b.seen.add(int(s.piece.Index)); b.seen.len() < s.piece.Count() {
		return nil
	}
	b.size = int(b.total)
	r.unlist(b)
	if r.noteLarge(); s.piece.Copied {
		r.lateAcks.add(b.key, b.size)
		r.work |= StartTimer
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
