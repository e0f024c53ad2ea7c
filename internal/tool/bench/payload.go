package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
)

const stampSize = 8

var errWrongData = errors.New("wrong data")

// payload is what one rank sends in one batch, or where the other receives it. The zero payload is empty.
//
// Each batch has a pattern of its own, written before the clock starts and compared after it stops. Slots are reused
// in between, so each message also carries its number at both ends, at the cost of a few nanoseconds.
type payload struct {
	key   uint64
	slots [][]byte
}

func stride(size int) int {
	page := os.Getpagesize()
	return (size + page - 1) / page * page
}

func newPayload(b batch, sender int, memory []byte) payload {
	p := payload{key: scramble(b.Seed + uint64(sender))}
	for i := range b.slots() {
		p.slots = append(p.slots, memory[i*stride(b.Size):][:b.Size:b.Size])
	}
	return p
}

func (p *payload) slot(message int) []byte { return p.slots[message%len(p.slots)] }

func (p *payload) fill() {
	for i, slot := range p.slots {
		p.writePattern(slot, i, 0)
	}
}

// spoil makes every byte of the pattern wrong, so that none passes unless it was delivered.
func (p *payload) spoil() {
	for i, slot := range p.slots {
		p.writePattern(slot, i, ^uint64(0))
		p.writeStamps(slot, i-1)
	}
}

func (p *payload) writePattern(data []byte, slot int, flip uint64) {
	word := scramble(p.key + uint64(slot))
	for ; len(data) >= 8; data = data[8:] {
		binary.LittleEndian.PutUint64(data, word^flip)
		word += 0x9e3779b97f4a7c15
	}
	copy(data, binary.LittleEndian.AppendUint64(nil, word^flip))
}

// stamped readies a message's slot for sending.
func (p *payload) stamped(message int) []byte {
	slot := p.slot(message)
	p.writeStamps(slot, message)
	return slot
}

// stamp multiplies by an odd number, so that even its first byte differs from that of the 255 messages before.
func (p *payload) stamp(message int) (stamp [stampSize]byte) {
	binary.LittleEndian.PutUint64(stamp[:], p.key+uint64(message)*0x2545f4914f6cdd1d)
	return stamp
}

func (p *payload) writeStamps(data []byte, message int) {
	stamp := p.stamp(message)
	head, tail := ends(data)
	copy(head, stamp[:])
	copy(tail, stamp[:])
}

func ends(data []byte) (head, tail []byte) {
	head = data[:min(len(data), stampSize)]
	return head, data[max(len(head), len(data)-stampSize):]
}

func (p *payload) checkArrival(message, size int) error {
	slot := p.slot(message)
	if size != len(slot) {
		return fmt.Errorf("%w: message %d, of %d bytes, arrived as %d", errWrongData, message, len(slot), size)
	}
	stamp := p.stamp(message)
	if head, tail := ends(slot); !bytes.HasPrefix(stamp[:], head) || !bytes.HasPrefix(stamp[:], tail) {
		return fmt.Errorf("%w: the first or last bytes of message %d are not those sent", errWrongData, message)
	}
	return nil
}

// verify compares every byte of the last message in each slot, after count messages.
func (p *payload) verify(count int) error {
	if len(p.slots) == 0 {
		return nil
	}
	want := make([]byte, len(p.slots[0]))
	for message := count - len(p.slots); message < count; message++ {
		p.writePattern(want, message%len(p.slots), 0)
		p.writeStamps(want, message)
		got := p.slot(message)
		if bytes.Equal(got, want) {
			continue
		}
		for i := range want {
			if got[i] != want[i] {
				return fmt.Errorf("%w: byte %d of message %d is %#02x, not %#02x", errWrongData, i, message, got[i], want[i])
			}
		}
		return fmt.Errorf("%w: message %d was still changing after its receive was done", errWrongData, message)
	}
	return nil
}

// scramble is SplitMix64's finaliser.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
