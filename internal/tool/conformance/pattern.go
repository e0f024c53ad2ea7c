package conformance

import (
	"bytes"
	"encoding/binary"
)

const (
	blank = 0xC3 // receive memory that nothing may have written
	spent = 0xEE // send memory that the plugin no longer owns
)

// patternWord differs from word to word and from message to message, so misplaced data never passes.
func patternWord(seed uint64, offset int) uint64 {
	word := (seed*0x9E3779B97F4A7C15 + uint64(offset/8) + 1) * 0xD6E8FEB86659FD93
	return word ^ word>>32
}

func patternByte(seed uint64, offset int) byte {
	return byte(patternWord(seed, offset) >> (offset % 8 * 8))
}

// The race detector cannot see into mapped memory, and would only slow the loops below tenfold.

//go:norace
func writePattern(data []byte, seed uint64) {
	offset := 0
	for ; offset+8 <= len(data); offset += 8 {
		binary.LittleEndian.PutUint64(data[offset:], patternWord(seed, offset))
	}
	for ; offset < len(data); offset++ {
		data[offset] = patternByte(seed, offset)
	}
}

// firstOffPattern is the offset of the first wrong byte, or -1.
//
//go:norace
func firstOffPattern(data []byte, seed uint64) int {
	offset := 0
	for offset+8 <= len(data) && binary.LittleEndian.Uint64(data[offset:]) == patternWord(seed, offset) {
		offset += 8
	}
	for ; offset < len(data); offset++ {
		if data[offset] != patternByte(seed, offset) {
			return offset
		}
	}
	return -1
}

func fill(data []byte, value byte) {
	if len(data) == 0 {
		return
	}
	data[0] = value
	for filled := 1; filled < len(data); {
		filled += copy(data[filled:], data[:min(filled, 32*kib)])
	}
}

// firstOther is the offset of the first byte that is not the value, or -1.
func firstOther(data []byte, value byte) int {
	if bytes.Count(data, []byte{value}) == len(data) {
		return -1
	}
	offset := 0
	for data[offset] == value {
		offset++
	}
	return offset
}
