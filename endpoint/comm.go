package endpoint

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/atomic"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/poll"
	"weft/endpoint/transport"
	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/protocol"
	"weft/internal/wire"
)

// comm is what the two ends of a connection have in common.
type comm struct {
	engine    *Engine
	device    *Device
	rails     []*rail // the device's, then its standbys
	role      role
	sends     bool
	number    uint64 // names it in messages
	peer      wire.Peer
	protocols protocol.Terms
	// trafficClass is the sender's, for both ends.
	trafficClass int
	primaryLane  int // see Device.nextPrimaryLane
	callerLane   int // see callers.lane

	// NCCL's threads read these without the lock.
	lanes     poll.Set
	connected atomic.Bool
	// mayGoFast is cleared when a fast path is not worth trying, and set again by the slow timer.
	mayGoFast atomic.Bool
	// failure is set last, when no request can complete any more.
	failure      atomic.Error
	unregistered chan struct{}

	mu           commMutex
	life         life
	conversation control.Conversation
	failover     bool // both ends have it on
	paths        []*path
	primary      *path // nil while there is none
	buffers      mr.Buffers
	armed        [periods]bool
	counters     counters
}

// role is what differs between the sending and the receiving end.
type role interface {
	// nextLocked fills op with the next thing for p to post, if there is one.
	nextLocked(p *path, op *flow.Op) (bool, error)
	// handleDataLocked takes an event that is Received or Landed.
	handleDataLocked(p *path, event *transport.Event) error
	// retireLocked takes an operation that has completed, or has lost its path.
	retireLocked(p *path, held flow.Hold, completed bool)
	// usesLocked reports whether an unfinished request refers to b, or if b is
	// nil, whether there is any.
	usesLocked(b *mr.Buffer) bool

	// suitsFastPathLocked is false if p, the only path, will not be fit for one soon.
	suitsFastPathLocked(p *path) bool
	// fastStateLocked reports whether a fast path can start now, and if so with which state.
	fastStateLocked(p *path, state *transport.FastState) bool
	// takeOverLocked follows the stop of one.
	takeOverLocked(f *fastPath) error

	// handleControl takes the control messages other than Close.
	handleControl(message *wire.Message) error
	onTimer(period period)
	// pathLostLocked takes a path that is down. If its route would fail again,
	// ruledOut says why.
	pathLostLocked(p *path, cause, ruledOut error)

	// linkUpLocked takes one of the comm's rails whose link has come up.
	linkUpLocked(r *rail)

	// closeLocked adds to closing what the peer may still lack, and reports whether
	// there was anything.
	closeLocked(closing *wire.Close) bool
	// finishLocked follows the fence of every path.
	finishLocked() error
}

func (c *comm) init(d *Device, r role, peer wire.Peer, trafficClass int, protocols protocol.Terms) {
	_, c.sends = r.(*SendComm)
	c.engine, c.device, c.role, c.peer, c.trafficClass, c.protocols = d.engine, d, r, peer, trafficClass, protocols
	c.number, c.primaryLane = d.engine.comms.lastNumber.Inc(), d.nextPrimaryLane(c.sends)
	c.rails = d.all
	c.unregistered = make(chan struct{})
	c.counters = newCounters(peer, len(d.engine.rails))
}

func (c *comm) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// CommError is an error of one connection.
type CommError struct {
	PeerHost string
	Peer     wire.Process // set for the error that ends the connection
	error
}

// These mark a connection that the peer has ended, with or without an error of its own.
var (
	ErrPeerClosed = errors.New("the peer closed the connection")
	ErrPeerFailed = errors.New("the peer reports")
)

func (e CommError) Unwrap() error { return e.error }

// describe says which connection err happened on.
func (c *comm) describe(err error) CommError {
	arrow := "<-"
	if c.sends {
		arrow = "->"
	}
	return CommError{PeerHost: c.peer.Host, error: fmt.Errorf("%s %s %s %v: %w", c.engine.config.Host, c.device.Name(), arrow, c.peer, err)}
}

func (c *comm) log(level log.Level, line string) {
	c.engine.config.Log.Logf(level, "%v", c.describe(errors.New(line)))
}

// warn logs an error, if there is one, that the comm survives.
func (c *comm) warn(err error) {
	if err != nil {
		c.log(log.Warn, err.Error())
	}
}

func (c *comm) terms() wire.Terms {
	terms := c.device.terms()
	terms.Protocols, terms.Tuning = c.protocols.Value, c.protocols.Tuning
	return terms
}

// agreeLocked takes in the other end's terms, and returns the size of the largest small message.
func (c *comm) agreeLocked(theirs *wire.Terms) (smallLimit int, err error) {
	ours := c.terms()
	c.counters.setPeer(theirs.Process.Clean())
	if theirs.DeviceRails < 1 || theirs.DeviceRails > min(len(theirs.Rails), wire.MaxRails) || len(theirs.Rails) > wire.MaxListedRails {
		return 0, wire.ProtocolErrorf("it has %d rails, %d of them its device's", len(theirs.Rails), theirs.DeviceRails)
	}
	if !shareTransport(ours.Rails, theirs.Rails) {
		return 0, fault.Usage.Errorf("the two ends use different transports: %s has %s, and %s has %s. "+
			"Give both the same NCCL_WEFT_BACKEND, FI_PROVIDER and NCCL_WEFT_OFI_ variables, and see in their start-up lines why they differ",
			c.engine.config.Host, ours.Rails[0].Transport, c.peer.Host, theirs.Rails[0].Transport)
	}
	if err := protocol.Agree(c.engine.config.Host, ours.Protocols, c.peer.Host, theirs.Protocols); err != nil {
		return 0, err
	}
	if err := protocol.AgreeOnTuning(c.engine.config.Host, ours.Tuning, c.peer.Host, theirs.Tuning); err != nil {
		return 0, err
	}
	c.failover = ours.Failover && theirs.Failover
	return max(wire.NoSmall, min(ours.SmallLimit, theirs.SmallLimit)), nil
}

func shareTransport(ours, theirs []wire.Rail) bool {
	return slices.ContainsFunc(ours, func(our wire.Rail) bool {
		return slices.ContainsFunc(theirs, func(their wire.Rail) bool { return our.Transport == their.Transport })
	})
}

func (c *comm) pathLocked(number uint32) *path {
	if i := slices.IndexFunc(c.paths, func(p *path) bool { return p.number == number }); i >= 0 {
		return c.paths[i]
	}
	return nil
}

// primaryLaneOn returns the lane for the primary path on one of the comm's rails.
func (c *comm) primaryLaneOn(r *rail) int {
	if r.Info.Streams || !r.Info.CopiesOnCPU {
		return poll.CallerLane
	}
	return c.primaryLane
}

func (c *comm) primaryIsUpLocked() bool { return c.primary != nil && c.primary.state == up }

// doLocked does what the comm's flow has asked for.
func (c *comm) doLocked(work flow.Work, timer period) {
	if work&flow.PostMessage != 0 && c.primaryIsUpLocked() {
		c.primary.conn.Schedule()
	}
	if work&flow.StartTimer != 0 {
		c.armLocked(timer)
	}
	for i := 0; work&flow.ResumePaths != 0 && i < len(c.paths); i++ {
		c.paths[i].resumeLocked()
	}
}

// Handle implements control.Handler.
func (c *comm) Handle(message *wire.Message) {
	if message.Close != nil {
		c.handleClose(message.Close)
	} else if err := c.role.handleControl(message); err != nil {
		c.locked(func() { c.failLocked(err) })
	}
}

// peerReports passes on the peer's words, cut to what a log line holds.
func peerReports(kind fault.Kind, cause string) error {
	return kind.Errorf("%w: %.700s", ErrPeerFailed, cause)
}
