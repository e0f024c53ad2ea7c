package flow

import (
	"weft/endpoint/internal/mr"
	"weft/internal/wire"
)

// Op is one post to a back end: a message, or a piece of a send.
type Op struct {
	Hold
	Key  wire.Key
	Data []byte
	// Memory is the registration that Data lies in, unless that is empty.
	Memory *mr.Registration
	// A piece has Target and ID or, if the receiver places it, Piece and no Memory.
	Target wire.Target
	ID     wire.PieceID
	Piece  wire.Piece
}

// Hold is what an Op keeps in use until it is retired.
type Hold struct {
	slot *mr.Slot
	send *Send
}

// SetMessage makes op a message that lies in slot. It takes over one hold of the slot.
func (op *Op) SetMessage(key wire.Key, slot *mr.Slot, message []byte) {
	op.Hold, op.Key, op.Data, op.Memory = Hold{slot: slot}, key, message, slot.Slab
}

// IsPiece tells a piece from a message.
func (h Hold) IsPiece() bool { return h.send != nil }

// SendSize is the size of the send that a piece is part of.
func (h Hold) SendSize() int { return h.send.Size() }

// ReleaseMessage retires a message. Sender.RetirePiece retires a piece.
func (h Hold) ReleaseMessage() { h.slot.Release() }

// stored is a message in a slot.
type stored struct {
	slot    *mr.Slot
	message []byte
}
