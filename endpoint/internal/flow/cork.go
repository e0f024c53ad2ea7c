package flow

// NCCL's Simple protocol follows each short slice with an empty one, and over TCP
// that costs as much again. So empty sends ride on the small one before them, if
// it has not left yet. Where NCCL's thread makes the system calls itself, such a
// message is corked until the comm's next call: NCCL either sends the empty one
// or tests.

// corkFrom spares the LL protocol, whose empty sends come a round trip later.
const corkFrom = 4 << 10

type cork struct {
	lastSize      int
	emptyFollowed bool // the last send that had a payload
	holding       bool
}

// shouldHold notes a send, and reports whether it should wait if it is small.
func (c *cork) shouldHold(size int) bool {
	if c.lastSize > 0 {
		c.emptyFollowed = size == 0
	}
	c.lastSize = size
	return c.emptyFollowed && size >= corkFrom && !c.holding
}

// Corked reports whether a message waits for Uncork. Only Send and Uncork change
// that, so their caller may ask without a lock.
func (s *Sender) Corked() bool { return s.cork.holding }

// Uncork lets a corked message go.
func (s *Sender) Uncork() {
	if s.cork.holding {
		s.cork.holding = false
		s.work |= PostMessage
	}
}
