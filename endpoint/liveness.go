package endpoint

// A transfer that is stuck always leaves something with the sender: a copy, or a
// send. So the sender alone looks for paths that have gone silent. It greets
// such a path, and asks over the control channel whether the peer is awake. Only
// if that is answered and the greeting is not, is the path at fault.

import (
	"fmt"
	"time"

	"weft/internal/wire"
)

const (
	// probePatience outlasts two of TCP's retransmissions.
	probePatience = 750 * time.Millisecond
	// wakePatience is for a peer that was stopped to work off its backlog.
	wakePatience = 375 * time.Millisecond
	// mostDoubts bounds the doubling of both, on a path that may only be slow.
	mostDoubts = 4
)

type liveness struct {
	pinged, ponged bool
	sincePong      time.Duration
	// doubts counts the silences since a transfer last finished.
	doubts int
}

// tendLiveness probes the paths that something has been waiting on.
func (s *SendComm) tendLiveness(elapsed time.Duration) {
	anyStuck := false
	for w := range s.writing.all() {
		anyStuck = anyStuck || w.value.waited
		w.value.waited = true
	}
	busy := s.uses(nil) || s.copies.kept.len() > 0
	var quietest *path
	for _, p := range s.paths {
		awaited := anyStuck || busy && p.purpose == primaryPath
		if p.heard && p.state == up {
			s.engine.routes.markHeard(p.route, s.number)
		}
		if p.state != up || p.heard || !awaited {
			p.heard, p.silence = false, 0
			continue
		}
		if p.silence == 0 {
			p.owesHello = true
			p.schedule()
		}
		if p.silence += elapsed; quietest == nil || p.silence > quietest.silence {
			quietest = p
		}
	}
	s.judgeSilence(quietest, elapsed)
	if busy {
		s.watch(slow)
	}
}

func (s *SendComm) judgeSilence(p *path, elapsed time.Duration) {
	switch {
	case p == nil || p.silence <= elapsed:
		s.liveness = liveness{doubts: s.doubts}
	case !s.pinged:
		s.pinged = true
		s.conversation.Send(wire.Message{Ping: true})
	case s.ponged:
		patience := probePatience << s.doubts
		if s.engine.routes.servesOthers(p.route, s.number) {
			// The link works, so this path more likely waits behind a backlog.
			patience = probePatience << mostDoubts
		}
		if s.sincePong += elapsed; p.silence > patience && s.sincePong >= wakePatience<<s.doubts {
			s.doubts, s.outage = min(s.doubts+1, mostDoubts), s.outage+probePatience<<s.doubts
			s.pathDown(p, fmt.Errorf("nothing came back for %v, though the peer's process answers. Check the link and the switches between the hosts", p.silence-elapsed))
		}
	}
}
