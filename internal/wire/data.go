package wire

import "fmt"

// Limits that both ends rely on.
const (
	// MaxTransfer is the largest message, and the largest that NCCL sends.
	MaxTransfer = 1 << 30
	// MaxSmall is the largest payload that travels without a grant. It is the
	// size of NCCL's LL slots.
	MaxSmall = 64 << 10
	// NoSmall is the limit at which even an empty send waits for its grant.
	NoSmall = -1
	// HeaderSize keeps the payload that follows it aligned.
	HeaderSize = 16
	// MaxZeroCount is the most empty sends that ride on one message.
	MaxZeroCount = 255

	// Window is the credit that a sender starts with. A small message costs
	// its size plus Overhead, so at most 256 are unclaimed at the receiver.
	Window   = 1 << 20
	Overhead = 4 << 10
)

// Key pairs the Seq-th send of a tag with the Seq-th receive of that tag.
type Key struct {
	Tag int32  `json:"tag"`
	Seq uint32 `json:"seq"`
}

func (k Key) String() string { return fmt.Sprintf("tag %d sequence %d", k.Tag, k.Seq) }

func (k Key) put(to []byte) {
	order.PutUint32(to, uint32(k.Tag))
	order.PutUint32(to[4:], k.Seq)
}

func readKey(from []byte) Key {
	return Key{Tag: int32(order.Uint32(from)), Seq: order.Uint32(from[4:])}
}

// Kind is the first byte of a message on a data path.
type Kind uint8

// The kinds of message. All but the last two go from sender to receiver.
const (
	Probe       Kind = iota + 1 // the first message on a path, or a probe; it is answered
	Small                       // a whole send, payload included
	ReadyToSend                 // a send that has neither credit nor grant
	kindAck
	kindRun
)

// DataMsg is a message from sender to receiver.
//
//	0 kind | 1 zero count | 2 unused | 4 number | 8 tag | 12 sequence | 16 payload
type DataMsg struct {
	Kind Kind
	// ZeroCount counts the empty sends of the same tag that follow a small one.
	ZeroCount uint8
	// Number counts a comm's small messages; in a ReadyToSend it is the size.
	Number  uint32
	Key     Key
	Payload []byte
}

// Encode writes the message at the start of to and returns the part used.
func (m *DataMsg) Encode(to []byte) []byte {
	to = to[:HeaderSize+len(m.Payload)]
	order.PutUint32(to, uint32(m.Kind)|uint32(m.ZeroCount)<<8)
	order.PutUint32(to[4:], m.Number)
	m.Key.put(to[8:])
	copy(to[HeaderSize:], m.Payload)
	return to
}

// SetZeroCount changes an encoded message.
func SetZeroCount(message []byte, count uint8) { message[1] = count }

// Decode reads a message. The payload stays in from.
func (m *DataMsg) Decode(from []byte) error {
	if len(from) < HeaderSize || len(from) > HeaderSize+MaxSmall {
		return fmt.Errorf("data message of %d bytes", len(from))
	}
	*m = DataMsg{Kind: Kind(from[0]), ZeroCount: from[1], Number: order.Uint32(from[4:]), Key: readKey(from[8:]), Payload: from[HeaderSize:]}
	switch {
	case m.Kind < Probe || m.Kind > ReadyToSend:
		return fmt.Errorf("data message of kind %d from a sender", m.Kind)
	case m.Kind != Small && (len(m.Payload) > 0 || m.ZeroCount > 0):
		return fmt.Errorf("data message of kind %d with a payload", m.Kind)
	case m.Kind == ReadyToSend && m.Number > MaxTransfer:
		return fmt.Errorf("ReadyToSend of %d bytes", m.Number)
	}
	return nil
}

// Cost returns the credit that a small message of this size takes.
func Cost(size int) uint32 { return uint32(size) + Overhead }

// Before compares counters that wrap.
func Before(a, b uint32) bool { return int32(a-b) < 0 }
