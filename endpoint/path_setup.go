package endpoint

// A path's opening, failure and close.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

var errUnreached = errors.New("never reached the peer")

// open makes this end of the path. For the sender it returns the offer to dial
// with. The caller holds no lock.
func (p *path) open() (offer []byte, err error) {
	c := p.comm
	if err := c.checkLink(p.rail); err != nil {
		return nil, err
	}
	if p.purpose == route.Primary {
		if err := c.enterRail(p.rail); err != nil {
			return nil, err
		}
	}
	if p.laneNumber != poll.CallerLane {
		return p.openOn(p.laneNumber)
	}
	for number := c.callerLaneOn(p.rail); ; number = nextCallerLane(number) {
		if offer, err = p.openOn(number); !errors.Is(err, transport.ErrLaneFull) {
			return offer, err
		}
	}
}

func (p *path) openOn(laneNumber int) (offer []byte, err error) {
	c := p.comm
	lane, err := p.rail.lane(laneNumber)
	if err != nil {
		return nil, err
	}
	lane.Lock()
	defer lane.Unlock()
	if err := lane.Err(); err != nil {
		return nil, err
	}
	spec := transport.PathSpec{Dials: c.sends, TrafficClass: c.trafficClass, Host: c.engine.config.Host, PeerHost: c.peer.Host}
	if spec.Bulk = c.sends && p.purpose == route.Bulk; !c.sends && p.rail.Info.Streams {
		spec.Placer, spec.InOrder = p, c.protocols.NoLL128 != ""
	}
	if p.backend, err = lane.NewPathLocked(&p.conn, p, spec); err != nil {
		return nil, fault.Explain(fmt.Errorf("open a data connection: %w", err))
	}
	p.submitter, _ = p.backend.(transport.Submitter)
	p.inliner, _ = p.backend.(transport.Inliner)
	if p.meter, _ = p.backend.(transport.Meter); p.rail.Info.Streams {
		p.streamer = p.backend.(transport.Streamer)
	}
	if c.locked(func() { err = p.enterCommLocked() }); err != nil {
		return nil, errors.Join(err, p.conn.CloseLocked())
	}
	if c.sends {
		offer = p.backend.Offer()
	}
	return offer, nil
}

func (p *path) enterCommLocked() error {
	c := p.comm
	if c.life.isSealed() {
		return c.life.closeErr
	}
	if err := c.whyUnfitLocked(p.rail); err != nil { // memory may have been registered meanwhile
		return err
	}
	if c.paths = append(c.paths, p); !p.leftToWorker() {
		c.lanes.Add(p.conn.Lane())
	} else if p.streamer != nil {
		c.lanes.AddWorker(p.conn.Lane()) // no other path can carry its pieces
	}
	return nil
}

// checkLink spares a comm that can fail over the wait for a rail without a link.
func (c *comm) checkLink(r *rail) error {
	if c.failover && r.link.Down() {
		return route.ErrLinkDown
	}
	return nil
}

// connect joins the path to the end that made offer. If that works, it calls
// joined with the lane and the comm locked. The control channel's thread does not
// wait for a back end that needs time.
func (p *path) connect(offer []byte, joined func()) {
	if preparer, slow := p.backend.(transport.Preparer); slow {
		p.comm.engine.config.Guard.Go(func() { p.join(offer, preparer.Prepare(offer), joined) })
	} else {
		p.join(offer, nil, joined)
	}
}

func (p *path) join(offer []byte, err error, joined func()) {
	lane := p.conn.Lane()
	lane.Lock()
	defer lane.Unlock()
	if !p.conn.IsOpenLocked() || lane.Err() != nil {
		return
	}
	if err == nil {
		err = p.backend.Connect(offer)
	}
	p.comm.locked(func() {
		if p.address = p.backend.Route(); err != nil {
			p.failLocked(fault.Explain(err))
		} else {
			joined()
		}
	})
}

// comeUpLocked marks a path whose ends have heard each other.
func (p *path) comeUpLocked() {
	c := p.comm
	p.state, p.upSince = up, c.engine.now()
	p.joinLinkLocked()
	if p.purpose == route.Primary {
		c.mayGoFast.Store(p.rail.Info.FastPath)
		if c.connected.Store(true); !p.byStandby {
			c.buffers.ForgetStandbys()
		}
	}
	p.conn.Schedule()
}

func (p *path) wasUp() bool { return !p.upSince.IsZero() }

// recoverable is false for a cause that every other path would meet too. At a
// resource limit, a comm that has worked may yet get its old route back.
func (c *comm) recoverable(cause error) bool {
	kind := fault.KindOf(cause)
	permanent := transport.IsPermanent(cause) || kind == fault.Usage || kind == fault.Internal || fault.AtLimit(cause) && !c.connected.Load()
	return c.failover && !permanent
}

// failLocked takes the loss of the path, for a cause seen at this end.
func (p *path) failLocked(cause error) {
	switch c := p.comm; {
	case p.state > up:
	case p.purpose == route.Bulk && p.rail.Info.Streams && fault.AtLimit(cause) && !c.hasOtherBulkLocked(p):
		// The primary path cannot take its pieces, and each recovery would meet the same limit.
		c.askToCloseLocked(cause)
		p.state = down
	case p.purpose == route.Probe && p.byStandby && transport.IsPermanent(cause):
		p.loseLocked(cause, cause)
	case c.recoverable(cause) || p.isSpareLocked():
		p.loseLocked(p.explainLocked(cause), nil)
	case p.byStandby && c.failover && fault.KindOf(cause) != fault.Internal:
		// Without the standby the comm would have waited for its own link.
		p.loseLocked(p.explainLocked(cause), cause)
	default:
		c.askToCloseLocked(p.explainLocked(cause))
		p.state = down
	}
}

func (c *comm) hasOtherBulkLocked(p *path) bool {
	return slices.ContainsFunc(c.paths, func(other *path) bool { return other != p && other.purpose == route.Bulk && other.state <= up })
}

// isSpareLocked reports whether nothing depends on the path yet.
func (p *path) isSpareLocked() bool {
	return p.purpose == route.Probe || p.state == dialing && p.purpose == route.Bulk
}

// loseLocked has the comm carry on without the path.
func (p *path) loseLocked(cause, ruledOut error) {
	c := p.comm
	sender, sends := c.role.(*SendComm)
	switch {
	case p.state > up:
	case sends && p.purpose == route.Probe:
		sender.probeFailedLocked(p, cause, ruledOut)
	case p.purpose == route.Probe:
		p.state = dropping
		c.conversation.Send(wire.Message{Drop: p.lossReport(cause, ruledOut)})
	case p.isSpareLocked() && (!sends || sender.doWithoutLocked(p, cause)):
		p.dropLocked(cause.Error())
	case c.failover:
		p.state = down
		c.role.pathLostLocked(p, cause, ruledOut)
	default:
		p.state = down
		c.askToCloseLocked(cause)
	}
}

func (p *path) explainLocked(cause error) error {
	if p.state == up {
		now := p.comm.engine.now()
		return fault.Remote.Errorf("the data connection %s was working for %v, and was lost at %s: %w",
			p.address, now.Sub(p.upSince).Round(time.Second), now.Format(time.TimeOnly), cause)
	}
	if p.backend == nil || errors.Is(cause, route.ErrLinkDown) || fault.AtLimit(cause) || fault.KindOf(cause) == fault.Usage {
		return cause
	}
	return fault.Remote.Errorf("the data connection %s %w: %w%s", p.address, errUnreached, cause, p.adviceLocked())
}

// adviceLocked is a sentence on a path that never came up. Only the sender knows both of its ends.
func (p *path) adviceLocked() string {
	if sender, sends := p.comm.role.(*SendComm); sends {
		return ". " + cmp.Or(p.rail.Info.Unreached, sender.router.Advice(p.timing.Route))
	}
	return ""
}

// dropLocked gives up a path that carries nothing.
func (p *path) dropLocked(cause string) {
	p.state = dropping
	p.comm.conversation.Send(wire.Message{Drop: &wire.Drop{Path: p.number, Cause: cause}})
}

// leaveRailLocked gives up the comm's paths on r.
func (c *comm) leaveRailLocked(r *rail, cause error) {
	for _, p := range c.paths {
		if p.rail == r && !c.life.isSealed() {
			p.failLocked(cause)
		}
	}
}

// closePaths fences every path. The caller holds no lock.
func (c *comm) closePaths() (err error) {
	var paths []*path
	c.locked(func() { paths, c.primary = slices.Clone(c.paths), nil })
	for _, p := range paths {
		err = errors.Join(err, p.close())
	}
	return err
}

// Abort implements poll.Handler.
func (p *path) Abort() {
	if err := p.close(); err != nil {
		p.comm.locked(func() { p.comm.failLocked(err) })
	}
}

// close fences the path and writes off what it had posted. The caller holds no lock.
func (p *path) close() (err error) {
	lane, c := p.conn.Lane(), p.comm
	lane.Lock()
	defer lane.Unlock()
	if p.conn.AwaitCloseLocked(); !p.conn.IsOpenLocked() {
		return nil
	}
	receiver, receives := c.role.(*RecvComm)
	// Closing one path of a shared endpoint does not stop the peer's writes.
	if sharer, shared := p.backend.(transport.Sharer); shared && receives && receiver.isExposed(p) {
		sharer.FenceOnClose()
	}
	if err = p.conn.CloseLocked(); err != nil {
		err = fmt.Errorf("a data connection could not be fenced: %w", err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if p.state = down; receives {
		receiver.drainLocked(p)
	}
	p.acks.Abandon()
	p.ledger.RetireAll(func(held flow.Hold) { c.role.retireLocked(p, held, false) })
	p.endTransitLocked(p.transit.pending, false)
	if c.paths = slices.DeleteFunc(c.paths, func(other *path) bool { return other == p }); receives {
		receiver.pathFencedLocked(p, err)
	}
	// Each lane costs every test a poll, and on a standby over TCP a system call.
	isInUse := slices.ContainsFunc(c.paths, func(other *path) bool { return other.conn.Lane() == lane })
	if !isInUse && c.device.isStandby(p.rail) && (!receives || !receiver.flusher.HasLoop(p.rail.Rail)) {
		c.lanes.Remove(lane)
	}
	return err
}
