package endpoint

// What the sender does with the receiver's reports.

import (
	"weft/internal/wire"
)

func (s *SendComm) received(p *path, message []byte) error {
	report := &s.report
	if err := report.Decode(message); err != nil {
		return breach("%v", err)
	}
	if p.heard = true; p.state == dialing {
		s.pathUp(p)
	}
	if s.attempts > 0 && (len(report.Done) > 0 || before(s.copies.first, report.Received) && s.oldestGranted() == nil) {
		s.recovered()
	}
	if err := s.copies.acknowledge(report.Received, report.Released); err != nil {
		return err
	}
	for _, key := range report.Done {
		if err := s.arrive(key); err != nil {
			return err
		}
	}
	s.spendCredit()
	for i := range report.Grants {
		if err := s.takeGrant(&report.Grants[i]); err != nil {
			return err
		}
	}
	return nil
}

// spendCredit sends waiting small messages, oldest first.
func (s *SendComm) spendCredit() {
	for i := 0; s.starved > 0 && !s.saidClose; {
		r := s.waiting.at(i).value
		switch {
		case !s.isSmall(r):
			i++
		case s.copies.hasCredit(len(r.data)):
			s.waiting.remove(i)
			s.starved--
			s.sendSmall(r)
		default:
			return
		}
	}
}

func (s *SendComm) takeGrant(grant *wire.Grant) error {
	if s.saidClose || s.phase != running {
		return nil
	}
	r, found := s.waiting.take(grant.Key)
	switch {
	case found:
		if s.isSmall(r) {
			s.starved--
		}
		if len(r.data) > int(grant.Size) {
			return oversized(r.key, len(r.data), int(grant.Size))
		}
		s.start(r, grant)
	case s.sequences.issued(grant.Key):
		// A small send crossed it, and fills that buffer.
	case s.grants.len() >= 2*maxSends:
		return breach("more grants than it can have buffers")
	default:
		s.grants.add(grant.Key, *grant)
	}
	return nil
}
