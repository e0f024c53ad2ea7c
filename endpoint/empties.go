package endpoint

// NCCL's Simple protocol follows each short slice with an empty one, and over TCP
// that costs as much again. So empty sends ride on the small one before them, if
// it has not left yet. Where NCCL's thread makes the system calls itself, such a
// message is held back for the comm's next call: NCCL either sends the empty one
// or tests.

import "weft/internal/wire"

// holdFrom spares the LL protocol, whose empty sends come a round trip later.
const holdFrom = 4 << 10

// holdback belongs to the comm's caller.
type holdback struct {
	lastSize      int
	emptyFollowed bool // the last send that had a payload
	holding       bool
}

// holdsBack notes a send, and reports whether it should wait if it is small.
func (s *SendComm) holdsBack(size int) bool {
	h := &s.holdback
	if h.lastSize > 0 {
		h.emptyFollowed = size == 0
	}
	h.lastSize = size
	return h.emptyFollowed && size >= holdFrom && !h.holding && s.primaryLane == callerLane && s.device.rails[0].info.SyscallPerPost
}

// letGo has a message sent that was held back. The comm is locked.
func (s *SendComm) letGo() {
	if s.holdback.holding {
		s.holdback.holding = false
		s.schedulePrimary()
	}
}

// takeEmpties counts the empty messages that can ride on the one just posted.
func (c *copies) takeEmpties(after wire.Key) (count uint8) {
	for ; c.posted < c.kept.len() && count < wire.MaxZeroCount; c.posted, count = c.posted+1, count+1 {
		after.Seq++
		if next := c.kept.at(c.posted); next.key != after || len(next.value.message) > wire.HeaderSize {
			break
		}
	}
	return count
}

func (r *RecvComm) takeSmallAndEmpties(parcel *wire.DataMsg) error {
	err := r.takeSmall(parcel)
	for empty := (wire.DataMsg{Number: parcel.Number, Key: parcel.Key}); err == nil && parcel.ZeroCount > 0; parcel.ZeroCount-- {
		empty.Number++
		empty.Key.Seq++
		err = r.takeSmall(&empty)
	}
	return err
}
