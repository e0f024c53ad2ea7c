package endpoint

// The sender dials bulk paths when its first large message is granted, and
// drops them when it has had none for a while. Until they are up, and if they
// never are, the primary path carries the pieces.

import (
	"errors"
	"fmt"
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

// bulkLinger bridges the gap between two training steps.
const bulkLinger = 5 * time.Second

// place says where a path runs.
type place struct{ rail, lane int }

type bulk struct {
	plan       []place
	wanted     bool
	dialed     bool
	idle       time.Duration
	lastNumber uint32
	workersUp  int
	turn       int
	warned     bool
}

// planBulk lists the paths to have beside the primary.
func (s *SendComm) planBulk(peerWorkers int) {
	workers := min(s.device.Workers(), peerWorkers)
	for rail, r := range s.device.rails {
		for worker := 1; worker <= workers; worker++ {
			s.bulk.plan = append(s.bulk.plan, place{rail, worker})
		}
		if workers <= 0 {
			// The first rail has the primary already.
			for range r.info.ExtraPaths + min(rail, 1) {
				s.bulk.plan = append(s.bulk.plan, place{rail, callerLane})
			}
		}
	}
}

func (s *SendComm) wantBulk() {
	s.bulk.idle = 0
	if len(s.bulk.plan) > 0 && !s.bulk.wanted {
		s.bulk.wanted = true
		s.watch(quick)
	}
}

func (s *SendComm) tend(at pace) {
	var toDial []place
	s.locked(func() {
		if at == quick {
			s.tendWaiting()
		}
		switch b := &s.bulk; {
		case !b.wanted || s.saidClose:
			return
		case at == quick && !b.dialed:
			b.dialed, toDial = true, b.plan
		case at == slow && s.writing.len() == 0:
			if b.idle += periods[slow]; b.idle >= bulkLinger {
				s.dropBulk()
			}
		}
		s.watch(slow)
	})
	for _, where := range toDial {
		s.bulk.lastNumber++ // only the quick housekeeper counts
		if err := s.dial(where, s.bulk.lastNumber); err != nil {
			s.locked(func() { s.warnOfBulk(err) })
		}
	}
}

func (s *SendComm) dropBulk() {
	for _, p := range s.paths {
		if p.number != primaryPath && p.state <= up {
			s.abandon(p, nil)
		}
	}
	s.bulk.wanted, s.bulk.dialed, s.bulk.workersUp = false, false, 0
}

func (s *SendComm) warnOfBulk(cause error) {
	if !s.bulk.warned && !s.saidClose {
		s.bulk.warned = true
		s.engine.config.Log.Warnf("%v", s.describe(fmt.Errorf("large messages will be slower: %w", cause)))
	}
}

func (s *SendComm) dial(at place, number uint32) error {
	_, offer, err := s.newPath(s.device.rails[at.rail], at.lane, number)
	if err == nil {
		s.conversation.Say(wire.Message{Dial: &wire.Dial{Path: number, Rail: uint8(at.rail), Worker: uint8(at.lane), Offer: offer}})
	}
	return err
}

func (s *SendComm) hear(message *wire.Message) (err error) {
	switch {
	case message.Opened != nil:
		s.locked(func() {
			if err = s.agree(*message.Opened); err == nil {
				s.planBulk(message.Opened.Workers)
			}
		})
	case message.Answer != nil:
		err = s.hearAnswer(message.Answer)
	case message.Drop != nil:
		s.hearDrop(message.Drop)
	}
	return err
}

func (s *SendComm) hearAnswer(answer *wire.Answer) error {
	if answer.Target >= wire.MaxRails {
		return breach("a path to rail %d", answer.Target)
	}
	var p *path
	s.locked(func() {
		if p = s.path(answer.Path); p == nil || p.answered {
			p = nil
			return
		}
		p.answered, p.target = true, int(answer.Target)
		s.watch(slow)
	})
	if p != nil {
		p.connect(answer.Offer, func(err error) {
			if err != nil {
				s.locked(func() { s.pathDown(p, err) })
			}
		})
	}
	return nil
}

// hearDrop closes a path whose other end is gone.
func (s *SendComm) hearDrop(drop *wire.Drop) {
	var p *path
	s.locked(func() {
		if drop.Cause != "" {
			s.warnOfBulk(errors.New(drop.Cause))
		}
		if p = s.path(drop.Path); p != nil && p.state == up {
			s.suspect(fault.Remote.Errorf("the peer gave up the data connection %s: %.600s", p.route, drop.Cause))
			p = nil
		} else if p != nil && p.state == dialing {
			s.dropPath(p.number, nil)
		}
	})
	if p != nil {
		p.close()
	}
}

func (s *SendComm) pathUp(p *path) {
	if p.lane.worker {
		s.bulk.workersUp++
	}
	p.comeUp()
}
