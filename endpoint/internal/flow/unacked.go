package flow

import (
	"time"

	"weft/endpoint/internal/mr"
	"weft/internal/wire"
)

// unacked holds a sender's small messages from their copy until the receiver has
// them, and keeps the account of credit.
type unacked struct {
	kept   matchQueue[stored]
	first  uint32 // the number of the oldest kept
	posted int    // how many of kept have gone to a path

	spent, released uint32
	stalled         time.Duration // since one was last acknowledged
	since           time.Time     // of the newest; see Waits
}

// NextSmall fills op with the next small message for the primary path, if there is one.
func (s *Sender) NextSmall(op *Op) bool { return s.unacked.next(op) }

// KeepsSmall reports whether any small message awaits its acknowledgement.
func (s *Sender) KeepsSmall() bool { return s.unacked.kept.len() > 0 }

// UsesCredit reports whether small messages hold a good part of their credit.
func (s *Sender) UsesCredit() bool { return s.unacked.spent-s.unacked.released > wire.Window/8 }

func (u *unacked) hasCredit(size int) bool {
	return u.spent-u.released+wire.Cost(size) <= wire.Window
}

func (u *unacked) hasUnposted() bool { return u.posted < u.kept.len() }

func (u *unacked) add(pool *mr.Pool, key wire.Key, payload []byte) error {
	slot, err := pool.Take(wire.HeaderSize + len(payload))
	if err != nil {
		return err
	}
	message := wire.DataMsg{Kind: wire.Small, Number: u.first + uint32(u.kept.len()), Key: key, Payload: payload}
	u.kept.add(key, stored{slot, message.Encode(slot.Space)})
	u.spent, u.since = u.spent+wire.Cost(len(payload)), time.Time{}
	return nil
}

func (u *unacked) next(op *Op) bool {
	if !u.hasUnposted() {
		return false
	}
	kept := u.kept.at(u.posted)
	u.posted++
	wire.SetZeroCount(kept.value.message, u.takeEmpty(kept.key))
	op.SetMessage(kept.key, kept.value.slot.Hold(), kept.value.message)
	return true
}

// takeEmpty counts the empty messages that can ride on the one just posted.
func (u *unacked) takeEmpty(after wire.Key) (count uint8) {
	for ; u.hasUnposted() && count < wire.MaxZeroCount; u.posted, count = u.posted+1, count+1 {
		after.Seq++
		if next := u.kept.at(u.posted); next.key != after || len(next.value.message) > wire.HeaderSize {
			break
		}
	}
	return count
}

// acknowledge takes in the receiver's counters, which may be out of date.
func (u *unacked) acknowledge(received, released uint32) error {
	if wire.Before(u.first+uint32(u.kept.len()), received) || wire.Before(u.spent, released) {
		return wire.ProtocolErrorf("it acknowledged messages that were never sent")
	}
	for ; wire.Before(u.first, received); u.first++ {
		u.kept.pop().value.slot.Release()
		u.posted, u.stalled = max(u.posted-1, 0), 0
	}
	if wire.Before(u.released, released) {
		u.released = released
	}
	return nil
}

// rewind has every message posted again.
func (u *unacked) rewind() { u.posted = 0 }

func (u *unacked) discard() {
	for u.kept.len() > 0 {
		u.kept.pop().value.slot.Release()
	}
	u.posted = 0
}
