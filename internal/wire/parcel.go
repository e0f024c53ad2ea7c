package wire

import "fmt"

// Limits that both ends rely on.
const (
	// MaxTransfer is the largest message, and the largest that NCCL sends.
	MaxTransfer = 1 << 30
	// MaxSmall is the largest payload that travels without a grant. It is the
	// size of NCCL's LL slots.
	MaxSmall = 64 << 10
	// HeaderSize keeps the payload that follows it aligned.
	HeaderSize = 16
	// MaxEmpties is the most empty sends that ride on one parcel.
	MaxEmpties = 255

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

// The kinds of message. All but the last go from sender to receiver.
const (
	Greeting     Kind = iota + 1 // the first message on a path, or a probe; it is answered
	Small                        // a whole send, payload included
	Announcement                 // a send that has neither credit nor grant
	kindReport
)

// Parcel is a message from sender to receiver.
//
//	0 kind | 1 empties | 2 unused | 4 number | 8 tag | 12 sequence | 16 payload
type Parcel struct {
	Kind Kind
	// Empties counts the empty sends of the same tag that follow a small one.
	Empties uint8
	// Number counts a comm's small messages; in an announcement it is the size.
	Number  uint32
	Key     Key
	Payload []byte
}

// Encode writes the parcel at the start of to and returns the part used.
func (p *Parcel) Encode(to []byte) []byte {
	to = to[:HeaderSize+len(p.Payload)]
	order.PutUint32(to, uint32(p.Kind)|uint32(p.Empties)<<8)
	order.PutUint32(to[4:], p.Number)
	p.Key.put(to[8:])
	copy(to[HeaderSize:], p.Payload)
	return to
}

// SetEmpties changes an encoded parcel.
func SetEmpties(parcel []byte, count uint8) { parcel[1] = count }

// Decode reads a parcel. The payload stays in from.
func (p *Parcel) Decode(from []byte) error {
	if len(from) < HeaderSize || len(from) > HeaderSize+MaxSmall {
		return fmt.Errorf("data message of %d bytes", len(from))
	}
	*p = Parcel{Kind: Kind(from[0]), Empties: from[1], Number: order.Uint32(from[4:]), Key: readKey(from[8:]), Payload: from[HeaderSize:]}
	switch {
	case p.Kind < Greeting || p.Kind > Announcement:
		return fmt.Errorf("data message of kind %d from a sender", p.Kind)
	case p.Kind != Small && (len(p.Payload) > 0 || p.Empties > 0):
		return fmt.Errorf("data message of kind %d with a payload", p.Kind)
	case p.Kind == Announcement && p.Number > MaxTransfer:
		return fmt.Errorf("announcement of %d bytes", p.Number)
	}
	return nil
}

// Cost returns the credit that a small message of this size takes.
func Cost(size int) uint32 { return uint32(size) + Overhead }
