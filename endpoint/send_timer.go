package endpoint

// The sender's timed work: dials, bulk paths, stalls, silence and failback.

import (
	"fmt"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/log"
	"weft/internal/wire"
)

func (s *SendComm) onTimer(p period) {
	var toDial []*path
	if p == fast {
		s.dialPrimary(lengths[fast])
	} else {
		s.askKernel()
		s.measureRoutes()
		s.countLosses(lossPeriods)
	}
	s.locked(func() {
		if p == fast {
			s.flow.OnTimer()
			s.scheduleLocked()
			toDial = s.newBulkPathsLocked()
			return
		}
		s.counters.unasked++
		s.flow.DateWaits(s.engine.now())
		s.ageDialsLocked()
		s.ageBulkLocked()
		s.checkStallLocked()
		if s.failover {
			toDial = append(s.checkSilenceLocked(), s.failbackLocked()...)
		}
	})
	for _, p := range toDial {
		s.dial(p)
	}
}

// askKernel takes the kernel's view of the paths that have brought nothing lately, and
// of one that shows the link. Asking can wait for a worker's copy, so the comm is unlocked meanwhile.
func (s *SendComm) askKernel() {
	var busiest *path
	s.locked(func() {
		busiest = s.busiestLocked()
		for _, p := range s.paths {
			if p.meter != nil && p.state <= up && (p == busiest || !p.timing.WasHeard()) && s.flow.Busy() {
				s.quiet = append(s.quiet, p)
			}
		}
	})
	for _, p := range s.quiet {
		stats := p.meter.Stats()
		s.locked(func() {
			// A slow link, or a receiver that is late, still acknowledges.
			if stats.AckedBytes > p.kernel.AckedBytes && p.state == up {
				p.timing.Heard()
			}
			// More than probes amount to.
			if p.purpose == route.Bulk && p.state == up && stats.AckedBytes > p.kernel.AckedBytes+wire.MaxAckMsg {
				s.flow.NoteProgress()
				s.router.Progress()
			}
			if p == busiest && p.state == up {
				s.fitLinkLocked(stats, int(stats.AckedBytes-p.kernel.AckedBytes))
			}
			p.kernel = stats
			p.timing.Measured(stats.LateRoundTrip)
		})
	}
	clear(s.quiet)
	s.quiet = s.quiet[:0]
}

// ageDialsLocked times the paths that the receiver has answered.
func (s *SendComm) ageDialsLocked() {
	for _, p := range s.paths {
		if p.state != dialing || !p.answered {
			continue
		}
		// The receiver's kernel has taken this one, so its process is at worst stopped.
		// If the route fails, the primary path shows that.
		if p.purpose == route.Bulk && p.kernel.AckedBytes > 1 && s.primary != nil && p.timing.Route == s.primary.timing.Route {
			continue
		}
		if err := s.router.AgeDial(p.timing, lengths[slow]); err != nil {
			p.failLocked(err)
		} else {
			s.armLocked(slow)
		}
	}
}

// checkStallLocked reports a transfer that waits only for the network and does not
// move. It is no error, since the peer may only be stopped.
func (s *SendComm) checkStallLocked() {
	if !s.flow.InTransit() {
		return
	}
	s.armLocked(slow)
	config := &s.engine.config
	stall, reached := s.flow.AgeStall(lengths[slow], config.StallTimeout)
	if !reached {
		return
	}
	line := fmt.Sprintf("stall of %v on %s: comm %d, %v, has %d bytes outstanding; %s",
		config.StallTimeout, s.viaLocked(), s.number, stall.Key, stall.Bytes, s.explainStallLocked(stall)+s.kernelViewLocked())
	s.log(log.Stall, line)
	config.Alert.Alertf(log.Stall, "stall "+s.peer.Host, "a transfer from %s to %s is stuck: %s", config.Host, s.peer.Host, line)
	s.conversation.Send(wire.Message{Stall: line})
	if s.failover && s.router.Running() && !s.router.Suspects() {
		s.resetLocked() // which cures a lost completion
	}
}

func (s *SendComm) explainStallLocked(stall flow.Stall) string {
	switch host, peer := s.engine.config.Host, s.peer.Host; {
	case stall.Small:
		return fmt.Sprintf("%s waits for %s to acknowledge; the receiver may be stopped, the link lose everything, or a completion be lost there", host, peer)
	case s.router.Resetting():
		return fmt.Sprintf("%s waits for %s to answer on the control channel; it may be stopped or cut off", host, peer)
	case !s.primaryIsUpLocked():
		return "both wait for a route that works"
	case stall.Confirmed:
		return fmt.Sprintf("the NIC of %s has it, and %s waits for %s to see it; the receiver may be stopped, or a completion lost there", peer, host, peer)
	case stall.Arrived:
		return fmt.Sprintf("%s has it all, and %s waits for %d completions from its own provider", peer, host, stall.InFlight)
	case stall.InFlight > 0:
		return fmt.Sprintf("%s waits for the data, and %s for %d pieces to leave; the receiver may be stopped, or the link lose everything", peer, host, stall.InFlight)
	default:
		return fmt.Sprintf("%s has sent it and waits for %s to acknowledge; the receiver may be stopped, or a completion lost there", host, peer)
	}
}

// kernelViewLocked describes the path that has had the most to send again.
func (s *SendComm) kernelViewLocked() string {
	var worst transport.PathStats
	for _, p := range s.paths {
		if p.kernel.AckedBytes > 0 && p.kernel.Retransmits >= worst.Retransmits {
			worst = p.kernel
		}
	}
	if worst.AckedBytes == 0 {
		return ""
	}
	return fmt.Sprintf(". TCP has %d bytes acknowledged, %d retransmits and a round trip of %v", worst.AckedBytes, worst.Retransmits, worst.RoundTrip)
}

// checkSilenceLocked probes the paths that something has been waiting on, and returns
// paths that probe for another route.
func (s *SendComm) checkSilenceLocked() (toDial []*path) {
	writeIsOld, busy := s.flow.AgeWrites(), s.flow.Busy()
	var quietest *path
	var verdict route.Verdict
	s.routeLocked(func(health *route.Health, now time.Time) {
		var timing *route.Path
		for _, p := range s.paths {
			if p.state != up {
				continue
			}
			if s.router.Listen(health, now, lengths[slow], p.timing, writeIsOld || busy && p == s.primary) {
				p.probeLocked()
			}
			if timing == nil || p.timing.Silence() > timing.Silence() {
				quietest, timing = p, p.timing
			}
		}
		verdict = s.router.CheckSilence(health, now, lengths[slow], timing)
	})
	switch {
	case verdict.GiveUp != nil:
		s.failLocked(verdict.GiveUp)
	case verdict.Lost != nil:
		quietest.failLocked(verdict.Lost)
	case verdict.Renew:
		s.resetLocked()
	}
	if busy {
		s.armLocked(slow)
	}
	return s.newProbesLocked(verdict.Probes)
}

// failbackLocked returns paths that probe the better routes, and moves when one works.
func (s *SendComm) failbackLocked() (toDial []*path) {
	if !s.router.AwayFromHome() || !s.primaryIsUpLocked() {
		return nil
	}
	var reset, again bool
	var probes []*route.Path
	s.routeLocked(func(health *route.Health, now time.Time) { reset, probes, again = s.router.Failback(health, now) })
	if reset {
		s.resetLocked()
	}
	if again {
		s.armLocked(slow)
	}
	return s.newProbesLocked(probes)
}
