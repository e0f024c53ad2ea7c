package endpoint

import (
	"time"

	"weft/internal/sys"
	"weft/internal/wire"
)

// copies holds a sender's small messages from their copy until the receiver has
// them, and keeps the account of credit.
type copies struct {
	kept   matchQueue[stored]
	first  uint32 // the number of the oldest kept
	posted int    // how many of kept have gone to a path

	spent, released uint32
	stalled         time.Duration // since one was last acknowledged
}

func (c *copies) hasCredit(size int) bool {
	return c.spent-c.released+wire.Cost(size) <= wire.Window
}

func (c *copies) add(from *sys.SlotPool[*registration], key wire.Key, payload []byte) error {
	s, err := from.Take(wire.HeaderSize + len(payload))
	if err != nil {
		return err
	}
	parcel := wire.DataMsg{Kind: wire.Small, Number: c.first + uint32(c.kept.len()), Key: key, Payload: payload}
	c.kept.add(key, stored{s, parcel.Encode(s.Space)})
	c.spent += wire.Cost(len(payload))
	return nil
}

// next fills op with the oldest message not yet posted.
func (c *copies) next(op *operation) bool {
	if c.posted == c.kept.len() {
		return false
	}
	kept := c.kept.at(c.posted)
	c.posted++
	wire.SetZeroCount(kept.value.message, c.takeEmpties(kept.key))
	op.key, op.slot, op.data = kept.key, kept.value.Hold(), kept.value.message
	return true
}

// acknowledge takes in the receiver's counters, which may be out of date.
func (c *copies) acknowledge(received, released uint32) error {
	if before(c.first+uint32(c.kept.len()), received) || before(c.spent, released) {
		return breach("it acknowledged messages that were never sent")
	}
	for ; before(c.first, received); c.first++ {
		c.kept.pop().value.Release()
		c.posted, c.stalled = max(c.posted-1, 0), 0
	}
	if before(c.released, released) {
		c.released = released
	}
	return nil
}

func (c *copies) discard() {
	for c.kept.len() > 0 {
		c.kept.pop().value.Release()
	}
	c.posted = 0
}
