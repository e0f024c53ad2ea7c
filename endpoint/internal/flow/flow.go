// Package flow holds the rules that move one comm's messages: matching, credit,
// cutting, acknowledgements and rewind.
//
// The k-th send of a tag matches the k-th receive of that tag, and goes one of
// two ways.
//
// A small send, given credit, is copied and is done at once. The copy is kept
// until the receiver acknowledges it. If it comes before its receive, the
// receiver parks it.
//
// Any other send waits for its grant, and is cut into pieces that are written
// straight into the buffer. It is done when the receiver acknowledges that all
// have landed, or when its NIC does (confirmed.go). A receive that expects a small
// message sends no grant unasked, so a send that lacks one says ReadyToSend. Over
// sockets, such a send is streamed instead, with no grant (stream.go).
//
// Sender and Receiver have no lock, clock, log or I/O. Their caller serialises
// them, passes in what has arrived, and asks what to post. After an error the
// comm must end.
package flow

import (
	"weft/internal/fault"
	"weft/internal/wire"
)

// Limits of one comm, as NCCL's contract sets them.
const (
	MaxRequests = 32
	// MaxGroup is the most buffers in one receive.
	MaxGroup = 8
	MaxSends = MaxRequests * MaxGroup
)

// Work is what a Sender or a Receiver asks of its caller.
type Work uint8

const (
	// PostMessage asks that the primary path fetch the next messages.
	PostMessage Work = 1 << iota
	// StartTimer asks for one call of OnTimer.
	StartTimer
	// ResumePaths asks that every paused path be resumed.
	ResumePaths
	// Reset asks for a fence and a Rewind.
	Reset
)

// take returns the work, and clears it.
func (w *Work) take() (work Work) {
	work, *w = *w, 0
	return work
}

func oversized(key wire.Key, sent, room int) error {
	return fault.Usage.Errorf("a send of %d bytes is larger than its receive of %d bytes (%v). "+
		"Check that all ranks make the same calls with the same sizes and NCCL settings", sent, room, key)
}
