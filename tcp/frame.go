package tcp

// The bytes on a socket. The end that dials begins with a hello:
//
//	0 magic | 8 the secret of the rail dialed | 24 the token of its bulk path, or zero
//
// Frames follow, both ways:
//
//	0 kind | 1 piece index | 2 copied | 3 zero | 4 length of the body | 8 token | 16 body
//
// The body of a piece is followed by its bytes:
//
//	16 tag | 20 sequence | 24 total | 28 size

import (
	"encoding/binary"
	"fmt"

	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	magic     = "weft tcp"
	helloSize = 32

	headerSize = 16
	// shortestFrame lets a reader take that much without reading into a piece's bytes.
	shortestFrame = headerSize + wire.HeaderSize
)

var order = binary.LittleEndian

// token names one end of a path, and so one attempt of one comm. It is random, and never zero.
type token uint64

type frameKind uint8

const (
	messageFrame frameKind = iota + 1
	pieceFrame
	attachFrame // from the end that dialed: the path uses this shared socket
)

type frame struct {
	kind  frameKind
	to    token
	body  []byte
	piece wire.Piece
}

func appendHello(out []byte, secret sys.Secret, bulk token) []byte {
	return order.AppendUint64(append(append(out, magic...), secret[:]...), uint64(bulk))
}

func parseHello(hello *[helloSize]byte) (secret sys.Secret, bulk token, ok bool) {
	return sys.Secret(hello[8:24]), token(order.Uint64(hello[24:])), string(hello[:8]) == magic
}

func appendHeader(out []byte, kind frameKind, index, copied uint8, length int, to token) []byte {
	return order.AppendUint64(order.AppendUint32(append(out, byte(kind), index, copied, 0), uint32(length)), uint64(to))
}

func appendMessage(out []byte, to token, message []byte) []byte {
	return append(appendHeader(out, messageFrame, 0, 0, len(message), to), message...)
}

func appendAttach(out []byte, to token) []byte {
	var unused [wire.HeaderSize]byte
	return append(appendHeader(out, attachFrame, 0, 0, len(unused), to), unused[:]...)
}

func appendPiece(out []byte, to token, p *wire.Piece) []byte {
	var copied uint8
	if p.Copied {
		copied = 1
	}
	out = appendHeader(out, pieceFrame, p.Index, copied, wire.HeaderSize, to)
	for _, field := range [...]uint32{uint32(p.Key.Tag), p.Key.Seq, p.Total, p.Size} {
		out = order.AppendUint32(out, field)
	}
	return out
}

// parse reads the frame at the start of in, and returns its size. If in is shorter
// than that, the frame is not filled in, and the size may yet grow.
func (f *frame) parse(in []byte) (size int, err error) {
	if len(in) < headerSize {
		return shortestFrame, nil
	}
	kind, length := frameKind(in[0]), int(order.Uint32(in[4:]))
	isMessage := kind == messageFrame && length >= wire.HeaderSize && length <= maxMessage
	if isFixed := (kind == pieceFrame || kind == attachFrame) && length == wire.HeaderSize; !isMessage && !isFixed || in[2] > 1 || in[3] != 0 {
		return 0, fmt.Errorf("a frame of kind %d with %d bytes", kind, length)
	}
	if size = headerSize + length; len(in) < size {
		return size, nil
	}
	f.kind, f.to, f.body = kind, token(order.Uint64(in[8:])), in[headerSize:size]
	if kind == pieceFrame {
		f.piece = wire.Piece{
			Key:   wire.Key{Tag: int32(order.Uint32(f.body)), Seq: order.Uint32(f.body[4:])},
			Total: order.Uint32(f.body[8:]), Size: order.Uint32(f.body[12:]), Index: in[1], Copied: in[2] == 1,
		}
		if !f.piece.Valid() {
			return 0, fmt.Errorf("piece %d of %d bytes that are cut every %d", f.piece.Index, f.piece.Total, f.piece.Size)
		}
	}
	return size, nil
}
