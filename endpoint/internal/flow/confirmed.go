package flow

// A NIC that runs the connection confirms each piece that the peer's NIC has taken.
// A send whose pieces are all confirmed is done, and its data is never read again.
//
// The receiver still acknowledges it, with its next grant or at its timer. Until
// then the sender remembers the send, to report a stall. After a fault the receiver
// first counts every piece that its NIC took. If the send is missing even then,
// nothing can bring it back.

import (
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

// confirmed holds the sends that are done on a NIC's word, until the receiver's.
type confirmed struct {
	sizes   matchQueue[int]
	stalled time.Duration // since one was last acknowledged
	since   time.Time     // of the newest; see Waits
}

func (c *confirmed) add(r *Send) {
	c.sizes.add(r.key, len(r.data))
	c.since = time.Time{}
}

// acknowledge reports whether the send was among them.
func (c *confirmed) acknowledge(key wire.Key) bool {
	_, found := c.sizes.take(key)
	if found {
		c.stalled = 0
	}
	return found
}

// rewind forgets the sends, and fails if the receiver lacks one.
func (c *confirmed) rewind(receives *wire.Receives) error {
	for c.stalled = 0; c.sizes.len() > 0; {
		if send := c.sizes.pop(); receives.IsUnfinished(send.key) {
			return fault.Remote.Errorf("a message of %d bytes (%v) is lost: the receiver's NIC acknowledged it and never delivered it, "+
				"as when a NIC is reset. Its send was done, so it cannot be sent again. See dmesg on the receiving host", send.value, send.key)
		}
	}
	return nil
}

// ConfirmPiece takes a NIC's word that the peer's has the piece. It precedes RetirePiece,
// and reports whether that was the send's last.
func (s *Sender) ConfirmPiece(piece Hold) (wholeSend bool) {
	piece.send.unconfirmed--
	return piece.send.isConfirmed()
}

func (r *Send) isConfirmed() bool { return r.unconfirmed == 0 && r.allCut }

// AckLater completes the full buffers of a path whose sender does not wait for
// their acknowledgements.
func (r *Receiver) AckLater(acks *Acks) {
	for _, b := range acks.due {
		r.ackLate(b.key, 0)
		b.complete()
	}
	acks.due = acks.due[:0]
}
