package control

// A session ends for one of three reasons:
//
//   - A connection is closed in good order: the peer has left.
//   - Its host resets or refuses connections, and no other one lives: the peer
//     has died. A reset alone may come from the network, and is dialed again.
//   - No connection has lived for the whole outage limit.

import (
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/wire"
)

const (
	timerPeriod = 250 * time.Millisecond
	// redialGrace is how long a peer that was reset has to come back.
	redialGrace = time.Second
	// forgetReset is long enough for any other connection to show as silent.
	forgetReset = 3 * time.Second
	// reportSilenceAfter lets a redial cure it first.
	reportSilenceAfter = 2 * time.Second
)

type watch struct {
	unreachable time.Duration
	hungUp      bool // the host has said that a connection or the port is gone
	sinceHangUp time.Duration
	left        bool
}

func exited() error {
	return fault.Remote.Errorf("the peer's process has exited or was killed. Look in its log for the first error")
}

func (s *session) linkEndedLocked(l *link, cause error) {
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
	case errors.Is(cause, unix.ECONNRESET) && !slices.ContainsFunc(s.links, l.replacedBy):
		s.noteHangUpLocked()
		s.redialLocked()
	case errors.As(cause, &errno):
		s.redialLocked()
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
	if s.reachableLocked() {
		s.regainedLocked()
	} else if s.unreachable += timerPeriod; s.unreachable >= reportSilenceAfter && !s.hungUp {
		s.reportSilenceLocked()
	}
	if s.sinceHangUp += timerPeriod; s.hungUp && (s.sinceHangUp > forgetReset || slices.ContainsFunc(s.links, (*link).answeredLocked)) {
		s.hungUp = false
	}
	switch limit := s.node.config.OutageTimeout; {
	case s.left, s.hungUp && s.unreachable > 0 && s.sinceHangUp > redialGrace:
		s.loseLocked(exited())
	case s.unreachable >= limit:
		s.loseLocked(fault.Remote.Errorf("gave up after an outage of %v (NCCL_WEFT_OUTAGE_TIMEOUT): nothing has come from the peer's host, "+
			"and the control channel was tried %s. Check that host, and the links to it", limit, s.triedLocked()))
	default:
		s.redialLocked()
	}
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

func (s *session) reachableLocked() bool {
	return slices.ContainsFunc(s.links, func(l *link) bool { return !l.silent() })
}
