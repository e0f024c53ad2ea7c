package flow

// Granted buffers: when to offer one, and counting the pieces that land in it.

import (
	"fmt"

	"weft/internal/wire"
)

// expectsWrite says whether to grant b unasked. A grant costs as much as a small
// message, and NCCL posts far more room than it fills, so the sizes that came
// lately are the better guide. A wrong guess costs a ReadyToSend.
func (r *Receiver) expectsWrite(b *RecvBuffer) bool {
	const longRun = 16
	return !r.streaming && len(b.Data) > r.smallLimit && (r.smallRun < longRun || r.smallLimit <= 0)
}

// GrantsAll reports whether every send waits for its grant.
func (r *Receiver) GrantsAll() bool { return r.smallLimit == wire.NoSmall }

// noteLarge ends a run of small messages, and grants what it had held back.
func (r *Receiver) noteLarge() {
	held := r.smallRun > 0 && !r.streaming
	r.smallRun, r.sawLarge = 0, true
	for i := 0; held && i < r.posted.len(); i++ {
		if b := r.posted.at(i).value; len(b.Data) > r.smallLimit {
			r.grant(b)
		}
	}
}

// grantFor offers b to a send whose size is known.
func (r *Receiver) grantFor(b *RecvBuffer, size int) error {
	if size > len(b.Data) {
		return oversized(b.key, size, len(b.Data))
	}
	r.grant(b)
	return nil
}

func (r *Receiver) grant(b *RecvBuffer) {
	// Close has listed every buffer that may still be written.
	if b.isGranted || r.state != receiving {
		return
	}
	// Names go round, so that a stray piece finds an unused one.
	for r.lastName++; r.granted[r.lastName] != nil; {
		r.lastName++
	}
	b.isGranted, b.name, r.granted[r.lastName] = true, r.lastName, b
	r.toGrant.add(b.key, b)
	r.work |= PostMessage
}

// Granted returns the buffer of a grant that NextAck has just made.
func (r *Receiver) Granted(grant *wire.Grant) *RecvBuffer { return r.granted[grant.Buffer] }

// HandleReady takes a ReadyToSend.
func (r *Receiver) HandleReady(key wire.Key, size int) error {
	if r.streaming = false; size > r.smallLimit {
		defer r.noteLarge()
	}
	switch i := r.posted.find(key); {
	case i >= 0:
		return r.grantFor(r.posted.at(i).value, size)
	case r.sequences.issued(key) || r.parked.find(key) >= 0:
		// Its message overtook it.
	case r.ready.len() >= 2*MaxSends:
		return wire.ProtocolErrorf("more sends are ready than it can have")
	default:
		r.ready.add(key, size)
	}
	return nil
}

// HandlePiece counts a piece that has landed, and returns its buffer. If that is
// now full, it joins the acks of the path that brought the piece.
func (r *Receiver) HandlePiece(id wire.PieceID, length int, acks *Acks) (*RecvBuffer, error) {
	b := r.granted[id.Buffer()]
	if b == nil {
		return nil, fmt.Errorf("a piece of %d bytes for no posted receive: a completion is unknown or came twice. "+
			"Its buffer last held %v, of which 0 bytes are outstanding", length, r.lastKeys[id.Buffer()])
	}
	if !b.seen.add(id.Piece()) || length < 0 || length == 0 && id != wire.NewPieceID(b.name, 0, true) || length > len(b.Data)-b.size {
		return nil, fmt.Errorf("piece %d of %v, twice or with a wrong length (%d bytes); up to %d bytes are outstanding",
			id.Piece(), b.key, length, len(b.Data)-b.size)
	}
	b.size += length
	if id.Last() {
		b.pieces = id.Piece() + 1
	}
	if b.seen.len() == b.pieces {
		r.unlist(b)
		r.noteLarge()
		acks.due = append(acks.due, b)
	}
	return b, nil
}

// AwaitsWrites reports whether any buffer is granted and not yet filled.
func (r *Receiver) AwaitsWrites() bool {
	for posted := range r.posted.all() {
		if posted.value.isGranted {
			return true
		}
	}
	return false
}
