package flow

// Where the receiver places the pieces, a large send needs no grant. Its pieces
// leave at once, and a path stays unread until the receive of its next piece is
// posted. That is safe only while every path has its pieces in the order of the
// receives, which takes one tag. A second tag ends streaming for good.
//
// A send that is copied (copies.go) is read at once instead (unexpected.go).

import "weft/internal/wire"

// Streams reports whether sends still leave without a grant.
func (s *Sender) Streams() bool { return s.streaming }

func (s *Sender) stream(r *Send) {
	r.streamed = true
	s.reserveCopy(r)
	s.write(r)
}

// stopStreaming has the pieces that are on their way taken back, as they may block others.
func (s *Sender) stopStreaming() {
	s.work |= StartTimer // for the small sends that wait
	if s.streaming = false; s.writing.len() > 0 && s.state == sending {
		s.work |= Reset
	}
}

// handleUnposted takes the receiver's word that the receive of seq is not posted.
func (s *Sender) handleUnposted(seq uint32) {
	for w := range s.writing.all() {
		if r := w.value; r.streamed && !wire.Before(r.key.Seq, seq) {
			r.unposted, r.stalled = true, 0
		}
	}
}

// hasArrived reports whether a send that was being written is in the receiver's hands.
func hasArrived(r *Send, receives *wire.Receives) bool {
	// A grant shows that the receive was posted. A streamed send has no such proof.
	return (!r.streamed || receives.WasPosted(r.key)) && !receives.IsUnfinished(r.key)
}
