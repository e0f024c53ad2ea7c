package endpoint

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

// open makes this end of the path. For the sender it returns the offer to dial with.
func (p *path) open(r *rail, laneNumber int) (offer []byte, err error) {
	c := p.comm
	if c.failover && r.linkDown.Load() {
		return nil, errLinkDown
	}
	if p.purpose == primaryPath {
		if err := c.enterRail(r); err != nil {
			return nil, err
		}
	}
	l, err := r.lane(laneNumber)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.usable() {
		return nil, l.whyUnusable()
	}
	p.lane, p.id = l, l.unusedID()
	spec := transport.PathSpec{ID: p.id, Dials: c.sends, TrafficClass: c.trafficClass, Host: c.engine.config.Host, PeerHost: c.peer.Host}
	if p.backend, err = l.backend.NewPath(spec); err != nil {
		return nil, fault.Explain(fmt.Errorf("open a data connection: %w", err))
	}
	p.submitter, _ = p.backend.(transport.Submitter)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return nil, errors.Join(c.verdict, p.backend.Close())
	}
	if err := c.whyUnfit(r); err != nil { // memory may have been registered meanwhile
		return nil, errors.Join(err, p.backend.Close())
	}
	l.paths[p.id] = p
	c.paths = append(c.paths, p)
	if !p.leftToWorker() {
		c.useLane(l)
	}
	if c.sends {
		offer = p.backend.Offer()
	}
	return offer, nil
}

// connect joins the path to the end that made offer, and calls joined if that
// works. The control channel's thread does not wait for a back end that needs
// time.
func (p *path) connect(offer []byte, joined func()) {
	if preparer, slow := p.backend.(transport.Preparer); slow {
		p.comm.engine.config.Guard.Go(func() { p.join(offer, preparer.Prepare(offer), joined) })
	} else {
		p.join(offer, nil, joined)
	}
}

func (p *path) join(offer []byte, err error, joined func()) {
	l, c := p.lane, p.comm
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.closed || !l.usable() {
		return
	}
	if err == nil {
		err = p.backend.Connect(offer)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.address = p.backend.Route(); err != nil {
		c.pathDown(p, fault.Explain(err))
	} else {
		joined()
	}
}

// comeUp marks a path whose ends have heard each other.
func (p *path) comeUp() {
	p.state, p.upSince = up, p.comm.engine.now()
	if p.purpose == primaryPath {
		p.comm.connected.Store(true)
		if !p.byStandby {
			p.comm.standbyUse = standbyUse{}
		}
	}
	p.schedule()
}

// pathDown takes the loss of a path, for a cause seen at this end.
func (c *comm) pathDown(p *path, cause error) {
	switch {
	case p.state > up:
	case c.recoverable(cause) || p.state != up && p.purpose != primaryPath:
		c.pathFailed(p, p.explain(cause))
	case p.byStandby && c.failover && fault.KindOf(cause) != fault.Internal:
		// Without the standby the comm would have waited for its own link.
		c.role.ruleOut(p, cause)
		c.pathFailed(p, p.explain(cause))
	default:
		c.suspect(p.explain(cause))
		p.state = down
	}
}

// pathFailed carries on without a path. One that has carried nothing is simply
// given up, unless it is the primary.
func (c *comm) pathFailed(p *path, cause error) {
	switch {
	case p.state > up:
	case p.state == dialing && p.purpose != primaryPath:
		c.role.missed(p, cause)
		c.abandon(p, cause)
	case c.failover:
		p.state = down
		c.role.recover(p, cause)
	default:
		p.state = down
		c.suspect(cause)
	}
}

func (p *path) explain(cause error) error {
	c := p.comm
	if p.state == up {
		now := c.engine.now()
		return fault.Remote.Errorf("the data connection %s was working for %v, and was lost at %s: %w",
			p.address, now.Sub(p.upSince).Round(time.Second), now.Format(time.TimeOnly), cause)
	}
	if p.backend == nil || fault.AtLimit(cause) || fault.KindOf(cause) == fault.Usage {
		return cause
	}
	advice := "Check that the two NICs can reach each other; if only those of equal number can, set NCCL_CROSS_NIC=0"
	if c.device.rails[0].info.KernelRoutes {
		advice = "The control port answers, so a firewall may block the data ports: open a range of ports and name it in NCCL_WEFT_PORT_RANGE"
	}
	return fault.Remote.Errorf("the data connection %s never reached the peer: %w. %s", p.address, cause, advice)
}

// abandon gives up a path that carries nothing.
func (c *comm) abandon(p *path, cause error) {
	p.state = dropping
	drop := &wire.Drop{Path: p.number}
	if cause != nil {
		drop.Cause = cause.Error()
	}
	c.conversation.Send(wire.Message{Drop: drop})
}

// closePaths fences every path. The caller holds no lock.
func (c *comm) closePaths() error {
	var paths []*path
	c.locked(func() { paths, c.primary = slices.Clone(c.paths), nil })
	var errs []error
	for _, p := range paths {
		errs = append(errs, p.close())
	}
	return errors.Join(errs...)
}

// closeSpare closes a path that nothing depends on.
func (c *comm) closeSpare(p *path) {
	if err := p.close(); err != nil {
		c.warn(err.Error())
	}
}
