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

// A sender may keep a copy of a large send, and so complete it before it arrives.
const (
	// MaxCopy is the longest such send.
	MaxCopy = 2 << 20
	// CopyBudget bounds a process's copies for one peer host.
	CopyBudget = 16 << 20
)

// Piece describes a piece that the receiver places: the Index-th part of a send
// of Total bytes, which is cut every Size bytes.
type Piece struct {
	Key   Key    `json:"key"`
	Total uint32 `json:"total"`
	Size  uint32 `json:"size"`
	Index uint8  `json:"index"`
	// Copied says that the send is done already, so its acknowledgement can wait.
	Copied bool `json:"copied,omitempty"`
}

// Valid reports whether the other methods make sense.
func (p *Piece) Valid() bool {
	return p.Total > 0 && p.Total <= MaxTransfer && p.Size > 0 && p.Size <= MaxTransfer &&
		p.Count() <= MaxPieces && int(p.Index) < p.Count()
}

// Count returns how many pieces the send has.
func (p *Piece) Count() int { return int((p.Total + p.Size - 1) / p.Size) }

// Of returns the piece's part of its whole send.
func (p *Piece) Of(whole []byte) []byte {
	start := int(p.Index) * int(p.Size)
	return whole[start:min(start+int(p.Size), int(p.Total))]
}
