package endpoint

import (
	"fmt"
	"time"

	"weft/internal/log"
	"weft/internal/wire"
)

// tendStall reports a transfer that both ends have posted and that does not
// move. It is no error, since the peer may only be stopped.
func (s *SendComm) tendStall(elapsed time.Duration) {
	r := s.oldestGranted()
	if r == nil {
		s.tendCopies(elapsed)
		return
	}
	s.watch(slow)
	if !reaches(&r.stalled, elapsed, s.engine.config.StallTimeout) {
		return
	}
	host, peer := s.engine.config.Host, s.peer.Host
	var waits string
	switch {
	case s.phase == resetting:
		waits = fmt.Sprintf("%s waits for %s to answer on the control channel; it may be stopped or cut off", host, peer)
	case s.primary == nil || s.primary.state != up:
		waits = "both wait for a route that works"
	case r.arrived:
		waits = fmt.Sprintf("%s has it all, and %s waits for %d completions from its own provider", peer, host, r.inFlight)
	case r.inFlight > 0:
		waits = fmt.Sprintf("%s waits for the data, and %s for %d pieces to leave; the receiver may be stopped, or the link lose everything", peer, host, r.inFlight)
	default:
		waits = fmt.Sprintf("%s has sent it and waits for %s to acknowledge; the receiver may be stopped, or a completion lost there", host, peer)
	}
	s.reportStall(r.key, len(r.data), waits)
}

// tendCopies reports a small send that NCCL takes for done, and that the
// receiver still lacks.
func (s *SendComm) tendCopies(elapsed time.Duration) {
	if s.copies.kept.len() == 0 {
		return
	}
	s.watch(slow)
	if oldest := s.copies.kept.at(0); reaches(&s.copies.stalled, elapsed, s.engine.config.StallTimeout) {
		s.reportStall(oldest.key, len(oldest.value.message)-wire.HeaderSize, fmt.Sprintf(
			"%s waits for %s to acknowledge; the receiver may be stopped, the link lose everything, or a completion be lost there",
			s.engine.config.Host, s.peer.Host))
	}
}

func (s *SendComm) reportStall(key wire.Key, bytes int, waits string) {
	rail := s.device.Name()
	if s.primary != nil {
		rail = s.primary.route.String()
	}
	stall := fmt.Sprintf("stall of %v on %s: comm %d, %v, has %d bytes outstanding; %s",
		s.engine.config.StallTimeout, rail, s.number, key, bytes, waits)
	s.tell(log.Stall, stall)
	s.engine.config.Alert.Alertf(log.Stall, "stall "+s.peer.Host, "a transfer from %s to %s is stuck: %s", s.engine.config.Host, s.peer.Host, stall)
	s.conversation.Send(wire.Message{Stall: stall})
	if s.failover && s.phase == running {
		s.reset() // which cures a lost completion
	}
}

func (s *SendComm) oldestGranted() *send {
	if s.writing.len() > 0 {
		return s.writing.at(0).value
	}
	for w := range s.waiting.all() {
		if w.value.wasGranted {
			return w.value
		}
	}
	return nil
}

// tendLedger reports a message whose completion is missing. A piece's shows as
// a stall.
func (p *path) tendLedger(elapsed time.Duration) {
	oldest, _ := p.ledger.oldest()
	if oldest == nil || p.state != up {
		return
	}
	c := p.comm
	c.watch(slow)
	if limit := c.engine.config.StallTimeout; oldest.send == nil && reaches(&oldest.age, elapsed, limit) {
		c.tell(log.Stall, fmt.Sprintf("a completion on the data connection %s is overdue by %v: %s. "+
			"Still waiting; the peer may be stopped, or the link may be losing everything", p.address, limit, p.outstanding()))
	}
}

// reaches adds elapsed to age, and reports whether that took it to the limit.
func reaches(age *time.Duration, elapsed, limit time.Duration) bool {
	*age += elapsed
	return *age >= limit && *age-elapsed < limit
}
