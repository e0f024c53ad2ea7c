package endpoint

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/atomic"

	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/protocol"
	"weft/internal/sys"
	"weft/internal/wire"
)

// comm is what the two ends of a connection have in common.
type comm struct {
	engine *Engine
	device *Device
	rails  []*rail // the device's, then its standbys
	role   role
	sends  bool
	number uint64 // names it in messages
	// trafficClass is the sender's, for both ends.
	trafficClass int
	protocols    protocol.Terms

	primaryLane int // see Device.nextPrimaryLane
	directFrom  int // see Device.directFrom

	// lanes are those that the comm has used of the lanes that callers poll.
	lanes     atomic.Pointer[[]*lane]
	connected atomic.Bool
	// failure is set last, when no request can complete any more.
	failure atomic.Error
	// parted is closed when the conversation is over.
	parted chan struct{}

	mu           sys.SpinMutex
	conversation control.Conversation
	peer         control.Peer
	smallLimit   int
	failover     bool
	paths        []*path
	primary      *path // nil while there is none
	buffers      map[*Buffer]struct{}
	standbyUse   standbyUse
	watched      [paces]bool
	tally        tally
	ending
}

// role is what differs between the sending and the receiving end. Its methods
// run with the comm locked, except for hear and tend.
type role interface {
	// next fills op with the next thing for p to post, if there is one.
	next(p *path, op *operation) (bool, error)
	// awaitsWrites reports whether any buffer is granted and not yet filled.
	awaitsWrites() bool
	received(p *path, message []byte) error
	landed(p *path, notice wire.PieceID, length int) error
	// uses reports whether an unfinished request refers to b, or if b is nil,
	// whether there is any.
	uses(b *Buffer) bool

	// hear takes the control messages other than Close.
	hear(message *wire.Message) error
	tend(at pace)
	// recover takes the loss of a path that mattered, and missed that of one
	// that never came up.
	recover(p *path, cause error)
	missed(p *path, cause error)
	// ruleOut precedes recover if the same route would fail again.
	ruleOut(p *path, cause error)
	// fenced follows the close of p, and is given its error.
	fenced(p *path, failure error)
	// lostLink follows the loss of one of the host's links. The comm is not locked.
	lostLink()

	// farewell tells the peer what it may still lack, and reports whether there
	// was anything.
	farewell(closing *wire.Close) bool
	// settle completes what the peer's farewell allows, once all is fenced.
	settle(peers *wire.Close)
}

func (c *comm) init(d *Device, r role, sends bool, protocols protocol.Terms) {
	c.engine, c.device, c.role, c.sends, c.protocols = d.engine, d, r, sends, protocols
	c.number = d.engine.lastComm.Inc()
	c.primaryLane, c.directFrom = d.nextPrimaryLane(sends), d.directFrom()
	c.rails = slices.Concat(d.rails, d.standbys)
	c.lanes.Store(new([]*lane))
	c.parted = make(chan struct{})
	c.buffers = map[*Buffer]struct{}{}
	c.tally.byRail = make([]railTally, len(d.engine.rails))
}

func (c *comm) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// describe says which connection err happened on.
func (c *comm) describe(err error) error {
	arrow := "<-"
	if c.sends {
		arrow = "->"
	}
	return CommError{c.peer.Host, fmt.Errorf("%s %s %s %v: %w", c.engine.config.Host, c.device.Name(), arrow, c.peer, err)}
}

// CommError is an error of one connection.
type CommError struct {
	PeerHost string
	error
}

func (e CommError) Unwrap() error { return e.error }

func (c *comm) warn(news string) { c.tell(log.Warn, news) }

func (c *comm) tell(level log.Level, news string) {
	c.engine.config.Log.Logf(level, "%v", c.describe(errors.New(news)))
}

func (c *comm) terms() wire.Terms {
	terms := c.device.terms()
	terms.Protocols = c.protocols.Value
	return terms
}

// agree takes in the other end's terms.
func (c *comm) agree(theirs *wire.Terms) error {
	ours := c.terms()
	c.tally.peerProcess = theirs.Process.Clean()
	if theirs.Transport != ours.Transport {
		return fault.Usage.Errorf("the two ends use different transports: %s has %s, and %s has %s. "+
			"Give both the same NCCL_WEFT_BACKEND, and see in their start-up lines why they differ",
			c.engine.config.Host, ours.Transport, c.peer.Host, theirs.Transport)
	}
	if theirs.DeviceRails < 1 || theirs.DeviceRails > min(len(theirs.Rails), wire.MaxRails) || len(theirs.Rails) > 2*wire.MaxRails {
		return breach("it has %d rails, %d of them its device's", len(theirs.Rails), theirs.DeviceRails)
	}
	if err := protocol.Agree(c.engine.config.Host, ours.Protocols, c.peer.Host, theirs.Protocols); err != nil {
		return err
	}
	c.failover = ours.Failover && theirs.Failover
	c.smallLimit = max(0, min(ours.SmallLimit, theirs.SmallLimit))
	return nil
}

func (c *comm) path(number uint32) *path {
	for _, p := range c.paths {
		if p.number == number {
			return p
		}
	}
	return nil
}

// schedulePrimary has the comm's messages sent.
func (c *comm) schedulePrimary() {
	if c.primary != nil && c.primary.state == up {
		c.primary.schedule()
	}
}

// Handle implements control.Handler.
func (c *comm) Handle(message *wire.Message) {
	if message.Close != nil {
		c.hearClose(message.Close)
	} else if err := c.role.hear(message); err != nil {
		c.locked(func() { c.fail(err) })
	}
}

func breach(format string, args ...any) error {
	return fault.Remote.Errorf("the peer or the network broke weft's protocol: %s", fmt.Sprintf(format, args...))
}

// peerReports passes on the peer's words, cut to what a log line holds.
func peerReports(kind fault.Kind, cause string) error {
	return kind.Errorf("the peer reports: %.700s", cause)
}

func oversized(key wire.Key, sent, room int) error {
	return fault.Usage.Errorf("a send of %d bytes is larger than its receive of %d bytes (%v). "+
		"Check that all ranks make the same calls with the same sizes and NCCL settings", sent, room, key)
}
