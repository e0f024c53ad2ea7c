package ofi

import (
	"weft/endpoint/transport"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// receiveContext marks the context of a receive slot. Any other context holds
// a path and one of its operations.
const receiveContext libfabric.Context = 1 << 63

func packContext(id transport.PathID, op transport.OpID) libfabric.Context {
	return libfabric.Context(id)<<32 | libfabric.Context(op)
}

func unpackContext(c libfabric.Context) (transport.PathID, transport.OpID) {
	return transport.PathID(c >> 32), transport.OpID(c)
}

// packData makes the CQ data of a transfer. A shared queue does not say which
// endpoint it came by, and 1.17 gives no length for a write.
//
//	bits 63-40 the receiver's path | 39-24 piece | 23-0 length
func packData(id transport.PathID, piece wire.PieceID, length int) uint64 {
	return uint64(id)<<40 | uint64(piece)<<24 | uint64(length)
}

func unpackData(data uint64) (id transport.PathID, piece wire.PieceID, length int) {
	return transport.PathID(data >> 40), wire.PieceID(data >> 24), int(data % (1 << 24))
}
