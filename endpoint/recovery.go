package endpoint

// Whatever happens to a path, the comm recovers one way. The sender leads:
//
//  1. It stops posting and sends Reset.
//  2. The receiver fences and drains all its paths, and sends Resume with what it holds.
//  3. The sender fences its own, and rewinds each send that has not landed. If one
//     of those was done on its NIC's word, the comm fails.
//  4. It dials a new primary on the best route that is left. The receiver grants
//     its open buffers anew, and the sender repeats what was not acknowledged.
//
// Nothing of an earlier attempt outlives step 2.

import (
	"errors"
	"fmt"
	"time"

	"weft/endpoint/internal/route"
	"weft/internal/fault"
	"weft/internal/wire"
)

// pathLostLocked leaves it to the sender, which may not have noticed.
func (r *RecvComm) pathLostLocked(p *path, cause, ruledOut error) {
	r.conversation.Send(wire.Message{Trouble: p.lossReport(cause, ruledOut)})
}

func (p *path) lossReport(cause, ruledOut error) *wire.Drop {
	return &wire.Drop{Path: p.number, Cause: cause.Error(), Permanent: ruledOut != nil, Unreached: errors.Is(cause, errUnreached)}
}

func (s *SendComm) handleTroubleLocked(trouble *wire.Drop) {
	p := s.pathLocked(trouble.Path)
	if p == nil {
		return
	}
	if p == s.primary && p.state == dialing && !p.answered {
		s.router.ChargeDial(p.timing, s.engine.now())
	}
	cause := s.reportedLocked(p, trouble)
	if trouble.Permanent && p.byStandby {
		s.router.RuleOut(p.timing.Route, cause)
	}
	p.loseLocked(cause, nil)
}

// reportedLocked is the cause that the receiver gave for the loss of a path.
func (s *SendComm) reportedLocked(p *path, drop *wire.Drop) error {
	cause := fault.Remote.Errorf("%s", peerReports(fault.Remote, drop.Cause).Error()) // the path has failed, and not the peer
	if drop.Unreached {
		return fmt.Errorf("%w. %s", cause, s.router.Advice(p.timing.Route))
	}
	return cause
}

func (s *SendComm) pathLostLocked(p *path, cause, ruledOut error) {
	if ruledOut != nil {
		s.router.RuleOut(p.timing.Route, ruledOut)
	}
	var reset bool
	s.routeLocked(func(health *route.Health, now time.Time) {
		reset = s.router.Fail(health, route.Failure{Route: p.timing.Route, Cause: cause, WasUp: p.wasUp(), At: now})
	})
	if reset {
		s.resetLocked()
	}
}

func (s *SendComm) probeFailedLocked(p *path, cause, ruledOut error) {
	if ruledOut != nil {
		s.router.RuleOut(p.timing.Route, ruledOut)
	}
	s.routeLocked(func(health *route.Health, now time.Time) { s.router.ProbeFailed(health, now, p.timing, cause) })
	p.dropLocked("")
}

// resetLocked is step 1.
func (s *SendComm) resetLocked() {
	if !s.life.isOpen() {
		return
	}
	for _, p := range s.paths {
		p.state = down
	}
	s.primary = nil
	s.flow.Pause()
	s.bulk.reset()
	s.conversation.Send(wire.Message{Reset: s.router.Reset()})
}

// handleReset is step 2.
func (r *RecvComm) handleReset(reset *wire.Reset) error {
	if err := r.closePaths(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.life.isOpen() {
		return nil
	}
	resume := r.flow.Rewind()
	r.epoch, resume.Epoch, resume.Unfit = reset.Epoch, reset.Epoch, map[int]string{}
	for place, rail := range r.rails {
		if rail.link.Down() {
			resume.LinksDown = append(resume.LinksDown, place)
		}
		if cause := r.whyUnfitLocked(rail); cause != nil {
			resume.Unfit[place] = cause.Error()
		}
	}
	r.conversation.Send(wire.Message{Resume: resume})
	return nil
}

// handleResume is steps 3 and 4.
func (s *SendComm) handleResume(resume *wire.Resume) (err error) {
	var expected bool
	s.locked(func() { expected = s.router != nil && s.router.Expects(resume) && s.life.isOpen() })
	if !expected {
		return nil
	}
	if err = s.closePaths(); err == nil {
		s.locked(func() { err = s.rewindLocked(resume) })
	}
	if err == nil {
		s.dialPrimary(0)
	}
	return err
}

func (s *SendComm) rewindLocked(resume *wire.Resume) (err error) {
	if !s.life.isOpen() {
		return nil
	}
	if err := s.flow.Rewind(resume); err != nil {
		return err
	}
	s.scheduleLocked()
	var failure *route.Failure
	s.routeLocked(func(health *route.Health, now time.Time) { failure, err = s.router.Resume(health, now, resume) })
	if failure != nil && failure.WasUp {
		s.counters.addFailover(s.rails[failure.Route.Local])
	}
	return err
}
