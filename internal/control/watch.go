package control

// A session ends for one of three reasons:
//
//   - A connection is closed in good order: the peer has left.
//   - Its host refuses connections, and no other one lives: the peer has died. A reset may
//     come from the network, so either side then dials. The kernel of a peer that is only
//     stopped takes that connection.
//   - No connection has lived for the whole outage limit.

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/wire"
)

const (
	timerPeriod = 250 * time.Millisecond
	// redialGrace is how long a peer that was reset or refused has to come back.
	redialGrace = time.Second
	// reportSilenceAfter lets a redial cure it first.
	reportSilenceAfter = 2 * time.Second
)

type watch struct {
	calling     time.Duration // for the first connection
	unreachable time.Duration
	hungUp      bool // the host has said that a connection or the port is gone
	refused     bool // the port, by a route that is known to lead to the peer
	sinceHangUp time.Duration
	left        bool
}

// ErrSilent marks the end of an outage in which the peer's host was never heard.
var ErrSilent = errors.New("nothing has come from the peer's host")

func exited() error {
	return fault.Remote.Errorf("the peer's process %w. Look in its log for the first error", ErrGone)
}

func (s *session) linkEndedLocked(cause error) {
	var errno unix.Errno
	switch {
	case s.retired:
		if len(s.links) == 0 {
			s.loseLocked(exited())
		}
	case errors.Is(cause, io.EOF):
		// Another connection may be ahead of this one.
		if s.left = true; len(s.links) == 0 {
			s.loseLocked(exited())
		}
	case errors.As(cause, &errno):
		if errno == unix.ECONNRESET {
			s.noteHangUpLocked()
		}
		if s.key.dials { // the other side leaves it until its timer
			s.redialLocked()
		}
	default:
		s.loseLocked(fault.Remote.Errorf("the peer broke weft's protocol: %w", cause))
	}
}

func (s *session) noteHangUpLocked() {
	if !s.hungUp {
		s.hungUp, s.sinceHangUp = true, 0
		s.sendLocked(wire.Message{}) // shows whether the other connections live
	}
}

// runTimer runs while there are sessions. It counts time in its own periods, so time
// that this process spent stopped counts against nobody.
func (n *Node) runTimer() {
	for more := true; more; {
		time.Sleep(timerPeriod)
		n.mu.Lock()
		for _, s := range n.sessions {
			s.onTimerLocked()
		}
		more = len(n.sessions) > 0
		n.timerRuns = more
		n.mu.Unlock()
	}
}

func (s *session) onTimerLocked() {
	if s.key.dials && !s.established {
		s.ageFirstDialLocked()
		return
	}
	if s.listenLocked() {
		s.regainedLocked()
	} else if s.unreachable += timerPeriod; s.unreachable >= reportSilenceAfter {
		s.reportSilenceLocked()
	}
	if s.sinceHangUp += timerPeriod; s.hungUp && slices.ContainsFunc(s.links, (*link).answeredLocked) {
		s.hungUp, s.refused = false, false
	}
	switch limit := s.node.config.OutageTimeout; {
	case s.left, s.hasDiedLocked():
		s.loseLocked(exited())
	case s.unreachable >= limit:
		s.loseLocked(fault.Remote.Errorf("gave up after an outage of %v (NCCL_WEFT_OUTAGE_TIMEOUT): %w, "+
			"and the control channel was tried %s. Check that host, and the links to it", limit, ErrSilent, s.triedLocked()))
	default:
		s.dropStrayLocked()
		s.pruneLocked()
		s.redialLocked()
	}
}

// listenLocked ages the connections, and reports whether the peer's kernel is within reach.
func (s *session) listenLocked() (reachable bool) {
	calm := true
	beat := func(p *pulse, conn *net.TCPConn) {
		if took, answered := p.beat(conn); answered {
			s.patience.observe(took)
		} else if p.waited < s.patience.silentAfter() {
			calm = false
		}
		reachable = reachable || p.waited < max(s.patience.silentAfter(), timerPeriod)
	}
	for _, l := range s.links {
		l.age += timerPeriod
		beat(&l.pulse, l.conn)
	}
	for _, a := range s.attempts {
		if a.conn != nil {
			beat(&a.pulse, a.conn)
		}
	}
	if calm && reachable {
		s.patience.relax()
	}
	return reachable
}

// hasDiedLocked takes a reset alone for death only where no route is known by which to ask.
func (s *session) hasDiedLocked() bool {
	if !s.hungUp || len(s.liveLinksLocked()) > 0 {
		return false
	}
	canAsk := slices.ContainsFunc(s.candidates, func(c *candidate) bool { return c.proven })
	if slices.ContainsFunc(s.attempts, func(a *attempt) bool { return a.conn != nil && (a.by.proven || !canAsk) }) {
		s.refused, s.sinceHangUp = false, 0
		return false
	}
	grace := redialGrace
	if len(s.links) > 0 || !s.refused {
		grace += 2 * s.patience.roundTrip
	}
	return (s.refused || !canAsk) && s.sinceHangUp > grace
}

func (s *session) triedLocked() string {
	if len(s.addresses) == 0 {
		return "by the peer, which dials it"
	}
	return fmt.Sprint("at ", s.addresses)
}

// reportSilenceLocked speaks of one peer at a time, as a host that is cut off loses all at once.
func (s *session) reportSilenceLocked() {
	if n := s.node; n.reportedSilent == nil || n.reportedSilent.retired {
		n.reportedSilent = s
		n.config.Log.Warnf("%s: nothing comes from %v on the control channel, which is being tried %s. Waiting for up to %v (NCCL_WEFT_OUTAGE_TIMEOUT)",
			n.config.Identity.Host, s.peer, s.triedLocked(), n.config.OutageTimeout)
		n.config.Alert.Alertf(log.Failover, "silent "+s.peer.Host, "waiting for a host, for up to %v: %s hears nothing from %v. Check that host, and the links to it",
			n.config.OutageTimeout, n.config.Identity.Host, s.peer)
	}
}

func (s *session) regainedLocked() {
	if n := s.node; n.reportedSilent == s {
		n.reportedSilent = nil
		n.config.Log.Warnf("%s: %v answers again on the control channel", n.config.Identity.Host, s.peer)
		n.config.Alert.Alertf(log.Recovery, "heard "+s.peer.Host, "recovered: %s hears from %v again", n.config.Identity.Host, s.peer)
	}
	s.unreachable = 0
}
