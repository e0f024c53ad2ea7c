package wire

const (
	// MaxPieces is the most pieces that one message is cut into.
	MaxPieces = 128
	// MaxPiece is the longest piece. Every back end writes this much at once.
	MaxPiece = MaxTransfer / MaxPieces
	// PieceAlignment keeps NCCL's 128-byte LL128 lines whole.
	PieceAlignment = 128
)

// Notice rides on a piece and tells the receiver which one has landed. It is
// short, so that it fits a 32-bit immediate with room for the back end's use.
//
//	bit 15 last piece | 14-8 piece | 7-0 buffer
type Notice uint16

// NewNotice names one piece of a granted buffer.
func NewNotice(buffer uint8, piece int, last bool) Notice {
	n := Notice(buffer) | Notice(piece)<<8
	if last {
		n |= 1 << 15
	}
	return n
}

// Buffer returns the grant's name for the buffer.
func (n Notice) Buffer() uint8 { return uint8(n) }

// Piece returns the piece's place in its message.
func (n Notice) Piece() int { return int(n>>8) % MaxPieces }

// Last reports whether the message ends with this piece.
func (n Notice) Last() bool { return n>>15 != 0 }
