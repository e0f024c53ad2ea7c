package control

// The side that dialed keeps two connections, by different addresses where the
// peer has them, so that the loss of one interface delays no message.

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"weft/internal/fault"
	"weft/internal/wire"
)

const (
	wantedLinks = 2
	maxTargets  = 8
	// maxLinks leaves room for those that have been replaced unknown to this side.
	maxLinks = 4 * maxTargets

	redialTimeout = time.Second
	// unprovenPause spaces the dials to an address that has never answered.
	unprovenPause = 30 * time.Second
)

// target is one of the peer's addresses.
type target struct {
	address netip.AddrPort
	dialing bool
	proven  bool
	retryAt time.Time
	failure error
}

type caller struct {
	hello       wire.Hello
	targets     []*target
	established bool
	waited      time.Duration // for the first connection
}

func (n *Node) callLocked(handle wire.Handle) *session {
	hello := n.helloFor(handle)
	s := n.newSessionLocked(sessionKey{hello.Session, true}, wire.Peer{Host: handle.Host, Address: handle.Control.Addr()})
	s.hello, n.dialed[handle.Secret] = hello, s
	s.learnLocked(handle.Control, handle.Standby)
	s.dialLocked(s.targets[0], n.config.DialTimeout)
	return s
}

func (s *session) learnLocked(addresses ...netip.AddrPort) {
	for _, address := range addresses {
		address = netip.AddrPortFrom(address.Addr().WithZone(""), address.Port())
		known := slices.ContainsFunc(s.targets, func(w *target) bool { return w.address == address })
		// Loopback would lead to this host, unless the peer is known to be here.
		useless := len(s.targets) > 0 && (!address.IsValid() || address.Addr().IsLoopback() && !s.targets[0].address.Addr().IsLoopback())
		if !known && !useless && len(s.targets) < maxTargets {
			s.targets = append(s.targets, &target{address: address})
		}
	}
}

func (s *session) dialLocked(by *target, timeout time.Duration) {
	by.dialing = true
	hello := s.hello
	hello.Resumes = s.established
	s.node.config.Guard.Go(func() {
		conn, reply, err := s.node.dial(by.address, hello, timeout)
		s.node.mu.Lock()
		defer s.node.mu.Unlock()
		if by.dialing, by.failure = false, err; err != nil {
			s.dialFailedLocked(by)
		} else {
			s.dialedLocked(by, conn, reply)
		}
	})
}

func (s *session) dialedLocked(by *target, conn *net.TCPConn, reply *wire.Hello) {
	if !s.attachLocked(conn, by) {
		_ = conn.SetLinger(0) // a plain close would cut short the session's last messages
		_ = conn.Close()      // the session is over
		return
	}
	by.proven, s.established = true, true
	// A silent connection is kept until now: its reset might get through where a
	// new one does not, and be taken for this process's death.
	for _, l := range slices.Clone(s.links) {
		if l.conn != conn && (l.target == by || len(s.links) > wantedLinks && l.silent()) {
			l.dropLocked()
		}
	}
	s.learnLocked(reply.Addresses...)
	s.redialLocked()
}

func (s *session) dialFailedLocked(by *target) {
	gone := errors.Is(by.failure, errGone)
	if by.retryAt = time.Now().Add(timerPeriod); !by.proven {
		by.retryAt = time.Now().Add(unprovenPause)
	}
	switch {
	case s.retired:
	case s.established && gone && by.proven:
		s.noteHangUpLocked()
	case s.established:
	case by == s.targets[0] && (gone || fault.KindOf(by.failure) != fault.Remote):
		s.loseLocked(by.failure)
	}
}

// ageFirstDialLocked tries the handle's other address too, and gives up in the end.
func (s *session) ageFirstDialLocked() {
	limit := s.node.config.DialTimeout
	s.waited += timerPeriod
	for _, w := range s.targets {
		if !w.dialing && s.waited < limit {
			s.dialLocked(w, limit-s.waited)
		}
	}
	first := s.targets[0]
	switch {
	case s.waited < limit:
	case !first.dialing:
		s.loseLocked(first.failure)
	case s.waited >= 2*limit && s.waited-timerPeriod < 2*limit:
		s.node.config.Log.Warnf("%v took the control connection but has not answered for %v; still waiting. Its process may be stopped", s.peer, 2*limit)
	}
}

// redialLocked replaces connections that are gone or silent.
func (s *session) redialLocked() {
	if s.retired {
		return
	}
	var alive []*target
	for _, l := range s.links {
		if !l.silent() {
			alive = append(alive, l.target)
		}
	}
	for _, w := range s.targets {
		due := len(alive) == 0 && s.unreachable > 0 || !time.Now().Before(w.retryAt)
		if len(alive) < wantedLinks && due && !w.dialing && !slices.Contains(alive, w) {
			s.dialLocked(w, redialTimeout)
			if len(alive) > 0 {
				return // there is no hurry for a second
			}
		}
	}
}

func (s *session) triedLocked() string {
	if !s.key.dials {
		return "by the peer, which dials it"
	}
	addresses := make([]netip.AddrPort, len(s.targets))
	for i, w := range s.targets {
		addresses[i] = w.address
	}
	return fmt.Sprint("at ", addresses)
}
