package ib

// A piece's last write has an immediate. Its head is what went before in a plain
// write, which the receiver has no completion for.
//
//	bits 31-16 head, in units of wire.PieceAlignment | 15-0 piece

import (
	"cmp"

	"weft/ib/verbs"
	"weft/internal/wire"
)

// Only the longest head wraps to zero. So an empty piece has a mark of its own.
var _ [1 << 16]byte = [wire.MaxPiece / wire.PieceAlignment]byte{}

func packImmediate(piece wire.PieceID, head, length int) uint32 {
	if length == 0 {
		return verbs.EmptyPiece | uint32(piece.Buffer())
	}
	return uint32(head/wire.PieceAlignment)<<16 | uint32(piece)
}

// unpackImmediate takes the length of the last write, and returns that of the piece.
func unpackImmediate(immediate uint32, last int) (piece wire.PieceID, length int) {
	if piece = wire.PieceID(immediate); immediate == verbs.EmptyPiece|uint32(piece.Buffer()) {
		return wire.NewPieceID(piece.Buffer(), 0, true), last
	}
	return piece, cmp.Or(int(immediate>>16)*wire.PieceAlignment+last, wire.MaxPiece)
}
