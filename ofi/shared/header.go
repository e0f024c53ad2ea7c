package shared

import (
	"encoding/binary"

	"weft/internal/sys"
	"weft/internal/wire"
)

// secret is drawn for each life of an endpoint and given only to peers, by the
// control channel. Addresses are reused, by other processes and by successors.
type secret uint64

func newSecret() secret { return secret(sys.RandomUint64()) }

// serial numbers a lane's paths. Its low half, the shortID, is unique among the
// open ones and never zero.
type (
	serial  uint32
	shortID uint16
)

// address names one end of a path, at its endpoint.
type address struct {
	Secret secret
	Path   serial
}

type headerKind uint8

const (
	// messageHeader precedes one of the engine's messages. Its number is its place.
	messageHeader headerKind = iota + 1
	// pieceHeader is followed by exactly one tagged message: the piece or, if
	// that was withdrawn, an empty one.
	pieceHeader
	// stopHeader asks the other end to post no more on the path, and to answer with fin.
	stopHeader
	// finHeader gives, as its number, the count of all the pieces that were sent.
	finHeader
	// confirmHeader says that a write without CQ data has landed.
	confirmHeader
)

// header starts every message.
//
//	0 secret | 8 path | 12 kind | 14 piece | 16 number | 20 length | 24 key | 32 offset | 40 unused
type header struct {
	to     address
	kind   headerKind
	number uint32

	// These describe an announced or confirmed piece.
	piece  wire.PieceID
	length uint32
	target wire.Target
}

// headerSize keeps what follows aligned.
const headerSize = 48

var order = binary.LittleEndian

func (h *header) put(to []byte) {
	order.PutUint64(to, uint64(h.to.Secret))
	order.PutUint32(to[8:], uint32(h.to.Path))
	order.PutUint16(to[12:], uint16(h.kind))
	order.PutUint16(to[14:], uint16(h.piece))
	order.PutUint32(to[16:], h.number)
	order.PutUint32(to[20:], h.length)
	order.PutUint64(to[24:], h.target.Key)
	order.PutUint64(to[32:], h.target.Address)
}

func readHeader(from []byte) header {
	return header{
		to:   address{secret(order.Uint64(from)), serial(order.Uint32(from[8:]))},
		kind: headerKind(from[12]), piece: wire.PieceID(order.Uint16(from[14:])),
		number: order.Uint32(from[16:]), length: order.Uint32(from[20:]),
		target: wire.Target{Key: order.Uint64(from[24:]), Address: order.Uint64(from[32:])},
	}
}

const (
	// tagBits and dataBits are the least that a provider must offer.
	tagBits  = 48
	dataBits = 32
	// messageTag is no piece's tag, as a shortID is never zero.
	messageTag = 0
)

// pieceTag is the tag of a piece. Its ID is not used again until it has landed.
//
//	bits 47-16 the receiver's path | 15-0 piece, masked by the secret
func pieceTag(to address, piece wire.PieceID) uint64 {
	return uint64(to.Path)<<16 | uint64(uint16(piece)^uint16(to.Secret))
}

// packData makes the CQ data of a write. Where only 32 bits arrive, the
// completion has the length.
//
//	bits 63-32 length | 31-16 the receiver's path | 15-0 piece
func (r *rail) packData(to serial, piece wire.PieceID, length int) uint64 {
	data := uint64(shortID(to))<<16 | uint64(piece)
	if r.traits.DataBits == 64 {
		data |= uint64(length) << 32
	}
	return data
}

func (r *rail) unpackData(data, completed uint64) (to shortID, piece wire.PieceID, length int) {
	if r.traits.DataBits == 64 {
		completed = data >> 32
	}
	return shortID(data >> 16), wire.PieceID(data), int(completed)
}
