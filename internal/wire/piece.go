package wire

const (
	// MaxPieces is the most pieces that one message is cut into.
	MaxPieces = 128
	// MaxPiece is the longest piece. Every back end writes this much at once.
	MaxPiece = MaxTransfer / MaxPieces
	// PieceAlignment keeps NCCL's 128-byte LL128 lines whole.
	PieceAlignment = 128
)

// PieceID rides on a piece and tells the receiver which one has landed. It is
// short, so that it fits a 32-bit immediate with room for the back end's use.
//
//	bit 15 last piece | 14-8 piece | 7-0 buffer
type PieceID uint16

// NewPieceID names one piece of a granted buffer.
func NewPieceID(buffer uint8, piece int, last bool) PieceID {
	id := PieceID(buffer) | PieceID(piece)<<8
	if last {
		id |= 1 << 15
	}
	return id
}

// Buffer returns the grant's name for the buffer.
func (id PieceID) Buffer() uint8 { return uint8(id) }

// Piece returns the piece's place in its message.
func (id PieceID) Piece() int { return int(id>>8) % MaxPieces }

// Last reports whether the message ends with this piece.
func (id PieceID) Last() bool { return id>>15 != 0 }
