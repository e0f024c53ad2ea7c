package endpoint

import (
	"errors"
	"fmt"
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

// newPath makes this end of a path, and returns its offer for the other.
func (c *comm) newPath(r *rail, laneNumber int, number uint32) (*path, []byte, error) {
	l, err := r.lane(laneNumber)
	if err != nil {
		return nil, nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.usable() {
		return nil, nil, errors.Join(l.broken, errHalted)
	}
	p := &path{comm: c, lane: l, id: l.unusedID(), number: number}
	spec := PathSpec{ID: p.id, Dials: c.sends, TrafficClass: c.trafficClass, Host: c.engine.config.Host, PeerHost: c.peer.Host}
	if p.backend, err = l.backend.NewPath(spec); err != nil {
		return nil, nil, fault.Explain(fmt.Errorf("open a data connection: %w", err))
	}
	p.submitter, _ = p.backend.(Submitter)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return nil, nil, errors.Join(c.verdict, p.backend.Close())
	}
	l.paths[p.id] = p
	c.paths = append(c.paths, p)
	return p, p.backend.Offer(), nil
}

// connect joins the path to the end that made offer, then calls done. The
// control channel's thread does not wait for a back end that needs time.
func (p *path) connect(offer []byte, done func(error)) {
	preparer, slow := p.backend.(Preparer)
	if !slow {
		done(p.join(offer, nil))
		return
	}
	p.comm.engine.config.Guard.Go(func() { done(p.join(offer, preparer.Prepare(offer))) })
}

func (p *path) join(offer []byte, err error) error {
	l := p.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.closed || !l.usable() {
		return l.broken
	}
	if err == nil {
		err = p.backend.Connect(offer)
	}
	p.comm.locked(func() { p.route = p.backend.Route() })
	return fault.Explain(err)
}

// comeUp marks a path whose ends have heard each other.
func (p *path) comeUp() {
	p.state, p.upSince = up, time.Now()
	if p.number == primaryPath {
		p.comm.connected.Store(true)
	}
	p.schedule()
}

// pathDown decides what the loss of a path means for its comm.
func (c *comm) pathDown(p *path, cause error) {
	switch p.state {
	case up:
		p.state = down
		c.suspect(p.lost(cause))
	case dialing:
		c.abandon(p, p.neverMade(cause))
	case dropping, down:
	}
}

func (p *path) lost(cause error) error {
	return fault.Remote.Errorf("the data connection %s was working for %v, and was lost at %s: %w",
		p.route, time.Since(p.upSince).Round(time.Second), time.Now().Format(time.TimeOnly), cause)
}

func (p *path) neverMade(cause error) error {
	if fault.OutOfDescriptors(cause) || fault.KindOf(cause) == fault.Usage {
		return cause
	}
	advice := "Check that the two NICs can reach each other; if only those of equal number can, set NCCL_CROSS_NIC=0"
	if p.lane.rail.info.Software {
		advice = "The control port answers, so a firewall may block the data ports: open a range of ports and name it in NCCL_WEFT_PORT_RANGE"
	}
	return fault.Remote.Errorf("the data connection %s never reached the peer: %w. %s", p.route, cause, advice)
}

// abandon gives up a path that carries nothing. The comm can do without any but
// its primary.
func (c *comm) abandon(p *path, cause error) {
	if p.number == primaryPath {
		p.state = down
		c.suspect(cause)
		return
	}
	p.state = dropping
	c.dropPath(p.number, cause)
}

func (c *comm) dropPath(number uint32, cause error) {
	drop := &wire.Drop{Path: number}
	if cause != nil {
		drop.Cause = cause.Error()
	}
	c.conversation.Say(wire.Message{Drop: drop})
}
