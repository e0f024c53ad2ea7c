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
	tendEvery = 250 * time.Millisecond
	// redialGrace is how long a peer that was reset has to come back.
	redialGrace = time.Second
	// forgetReset is long enough for any other connection to show as silent.
	forgetReset = 3 * time.Second
	// tellOfSilenceAfter lets a redial cure it first.
	tellOfSilenceAfter = 2 * time.Second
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

func (s *session) linkEnded(l *link, cause error) {
	var errno unix.Errno
	switch {
	case s.retired:
		if len(s.links) == 0 {
			s.lose(exited())
		}
	case errors.Is(cause, io.EOF):
		// Another connection may be ahead of this one.
		if s.left = true; len(s.links) == 0 {
			s.lose(exited())
		}
	case errors.Is(cause, unix.ECONNRESET) && !slices.ContainsFunc(s.links, l.replacedBy):
		s.noteHangUp()
		s.redial()
	case errors.As(cause, &errno):
		s.redial()
	default:
		s.lose(fault.Remote.Errorf("the peer broke weft's protocol: %w", cause))
	}
}

func (s *session) noteHangUp() {
	if !s.hungUp {
		s.hungUp, s.sinceHangUp = true, 0
		s.say(wire.Message{}) // shows whether the other connections live
	}
}

// tend runs while there are sessions. It counts time in its own periods, so time
// that this process spent stopped counts against nobody.
func (n *Node) tend() {
	for more := true; more; {
		time.Sleep(tendEvery)
		n.mu.Lock()
		for _, s := range n.sessions {
			s.tend()
		}
		more = len(n.sessions) > 0
		n.tending = more
		n.mu.Unlock()
	}
}

func (s *session) tend() {
	if s.key.dials && !s.established {
		s.tendFirstDial()
		return
	}
	if s.reachable() {
		s.regained()
	} else if s.unreachable += tendEvery; s.unreachable >= tellOfSilenceAfter && !s.hungUp {
		s.tellOfSilence()
	}
	if s.sinceHangUp += tendEvery; s.hungUp && (s.sinceHangUp > forgetReset || slices.ContainsFunc(s.links, (*link).answered)) {
		s.hungUp = false
	}
	switch limit := s.node.config.OutageTimeout; {
	case s.left, s.hungUp && s.unreachable > 0 && s.sinceHangUp > redialGrace:
		s.lose(exited())
	case s.unreachable >= limit:
		s.lose(fault.Remote.Errorf("gave up after an outage of %v (NCCL_WEFT_OUTAGE_TIMEOUT): nothing has come from the peer's host, "+
			"and the control channel was tried %s. Check that host, and the links to it", limit, s.tried()))
	default:
		s.redial()
	}
}

// tellOfSilence speaks of one peer at a time, as a host that is cut off loses all at once.
func (s *session) tellOfSilence() {
	if n := s.node; n.toldSilent == nil || n.toldSilent.retired {
		n.toldSilent = s
		n.config.Log.Warnf("%s: nothing comes from %v on the control channel, which is being tried %s. Waiting for up to %v (NCCL_WEFT_OUTAGE_TIMEOUT)",
			n.config.Identity.Host, s.peer, s.tried(), n.config.OutageTimeout)
		n.config.Alert.Alertf(log.Failover, "silent "+s.peer.Host, "waiting for a host, for up to %v: %s hears nothing from %v. Check that host, and the links to it",
			n.config.OutageTimeout, n.config.Identity.Host, s.peer)
	}
}

func (s *session) regained() {
	if n := s.node; n.toldSilent == s {
		n.toldSilent = nil
		n.config.Log.Warnf("%s: %v answers again on the control channel", n.config.Identity.Host, s.peer)
		n.config.Alert.Alertf(log.Recovery, "heard "+s.peer.Host, "recovered: %s hears from %v again", n.config.Identity.Host, s.peer)
	}
	s.unreachable = 0
}

func (s *session) reachable() bool {
	return slices.ContainsFunc(s.links, func(l *link) bool { return !l.silent() })
}
