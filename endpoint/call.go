package endpoint

// The sender's side of a comm's conversation.

import (
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

// dialOrder is a path to be dialed, once the comm is unlocked.
type dialOrder struct {
	place
	purpose purpose
	number  uint32
	epoch   uint32
	timeout time.Duration
}

func (s *SendComm) order(where place, why purpose, timeout time.Duration) *dialOrder {
	s.lastNumber++
	return &dialOrder{where, why, s.lastNumber, s.epoch, timeout}
}

func (s *SendComm) dial(order *dialOrder) {
	p := &path{comm: &s.comm, number: order.number, purpose: order.purpose, route: order.route, timeout: order.timeout}
	p.address, p.dialedAt = "over "+order.route.String(), s.engine.now()
	p.byStandby = order.route.standbys > 0
	offer, err := p.open(order.route.rail, order.lane)
	var outdated bool
	s.locked(func() {
		if outdated = order.epoch != s.epoch || s.saidClose; outdated {
			return
		}
		if p.purpose == primaryPath {
			s.primary = p
		}
		if err != nil {
			s.pathDown(p, err)
			return
		}
		s.conversation.Send(wire.Message{Dial: &wire.Dial{
			Epoch: s.epoch, Path: p.number, Primary: p.purpose == primaryPath,
			Rail: uint8(order.route.peerIndex), Standby: p.byStandby, Worker: uint8(order.lane), Offer: offer, Timeout: p.timeout,
		}})
	})
	if outdated && err == nil {
		s.closeSpare(p)
	}
}

func (s *SendComm) hear(message *wire.Message) error {
	switch {
	case message.Opened != nil:
		return s.hearOpened(message.Opened)
	case message.Answer != nil:
		return s.hearAnswer(message.Answer)
	case message.Drop != nil:
		s.hearDrop(message.Drop)
	case message.Trouble != nil:
		s.locked(func() {
			if p := s.path(message.Trouble.Path); p != nil {
				if p == s.primary && p.state == dialing && !p.answered {
					s.outage += min(s.engine.now().Sub(p.dialedAt), p.timeout)
				}
				cause := peerReports(fault.Remote, message.Trouble.Cause)
				if message.Trouble.Permanent && p.byStandby {
					s.ruleOut(p, cause)
				}
				s.pathFailed(p, cause)
			}
		})
	case message.Resume != nil:
		return s.hearResume(message.Resume)
	case message.Pong:
		s.locked(func() { s.ponged = s.pinged })
	}
	return nil
}

func (s *SendComm) hearOpened(theirs *wire.Terms) (err error) {
	s.locked(func() {
		if s.routes != nil {
			err = breach("it opened the connection twice")
		} else if err = s.agree(theirs); err == nil {
			s.peerWorkers, s.phase = theirs.Workers, pausing
			s.planRoutes(theirs)
		}
	})
	if err == nil {
		s.dialWhenDue(0)
	}
	return err
}

func (s *SendComm) hearAnswer(answer *wire.Answer) error {
	if answer.Target >= wire.MaxRails {
		return breach("a path to rail %d", answer.Target)
	}
	var p *path
	s.locked(func() {
		if p = s.path(answer.Path); p == nil || p.answered || p.state != dialing {
			p = nil
			return
		}
		p.answered, p.target = true, int(answer.Target)
		s.watch(slow)
	})
	if p != nil {
		p.connect(answer.Offer, func() {})
	}
	return nil
}

// hearDrop closes a path whose other end is gone.
func (s *SendComm) hearDrop(drop *wire.Drop) {
	var p *path
	s.locked(func() {
		if p = s.path(drop.Path); p != nil {
			s.pathFailed(p, peerReports(fault.Remote, drop.Cause))
		}
		if p != nil && p.state != dropping {
			p = nil
		}
	})
	if p != nil {
		s.closeSpare(p)
	}
}

func (s *SendComm) pathUp(p *path) {
	p.comeUp()
	if p.purpose == primaryPath {
		s.tellOfMove(p.route)
	}
	s.tellOfReturn(p.route)
	switch {
	case p.purpose == scoutPath:
		s.forgetMisses()
		s.abandon(p, nil)
	case p.leftToWorker():
		s.bulk.workersUp++
	case p.purpose == primaryPath:
		if !p.byStandby {
			s.ruledOut = nil
		}
		if s.oldestGranted() == nil && s.copies.kept.len() == 0 {
			s.recovered()
		}
		s.watch(slow)
	}
}

func (s *SendComm) missed(p *path, cause error) {
	if p.purpose == bulkPath {
		s.missBulk(p.route, cause)
	}
}
