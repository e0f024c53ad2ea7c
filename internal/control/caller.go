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
	maxWays     = 8
	// maxLinks leaves room for those that have been replaced unknown to this side.
	maxLinks = 4 * maxWays

	redialTimeout = time.Second
	// unprovenPause spaces the dials to an address that has never answered.
	unprovenPause = 30 * time.Second
)

// way is one of the peer's addresses.
type way struct {
	address netip.AddrPort
	dialing bool
	proven  bool
	retryAt time.Time
	failure error
}

type caller struct {
	hello       wire.Hello
	ways        []*way
	established bool
	waited      time.Duration // for the first connection
}

func (n *Node) call(handle wire.Handle) *session {
	hello := n.helloFor(handle)
	s := n.newSession(sessionKey{hello.Session, true}, wire.Peer{Host: handle.Host, Address: handle.Control.Addr()})
	s.hello, n.dialed[handle.Secret] = hello, s
	s.learn(handle.Control, handle.Standby)
	s.dial(s.ways[0], n.config.DialTimeout)
	return s
}

func (s *session) learn(addresses ...netip.AddrPort) {
	for _, address := range addresses {
		address = netip.AddrPortFrom(address.Addr().WithZone(""), address.Port())
		known := slices.ContainsFunc(s.ways, func(w *way) bool { return w.address == address })
		// Loopback would lead to this host, unless the peer is known to be here.
		astray := len(s.ways) > 0 && (!address.IsValid() || address.Addr().IsLoopback() && !s.ways[0].address.Addr().IsLoopback())
		if !known && !astray && len(s.ways) < maxWays {
			s.ways = append(s.ways, &way{address: address})
		}
	}
}

func (s *session) dial(by *way, timeout time.Duration) {
	by.dialing = true
	hello := s.hello
	hello.Resumes = s.established
	s.node.config.Guard.Go(func() {
		conn, reply, err := s.node.dial(by.address, hello, timeout)
		s.node.mu.Lock()
		defer s.node.mu.Unlock()
		if by.dialing, by.failure = false, err; err != nil {
			s.dialFailed(by)
		} else {
			s.dialed(by, conn, reply)
		}
	})
}

func (s *session) dialed(by *way, conn *net.TCPConn, reply *wire.Hello) {
	if !s.attach(conn, by) {
		_ = conn.SetLinger(0) // a plain close would cut short the session's last words
		_ = conn.Close()      // the session is over
		return
	}
	by.proven, s.established = true, true
	// A silent connection is kept until now: its reset might get through where a
	// new one does not, and be taken for this process's death.
	for _, l := range slices.Clone(s.links) {
		if l.conn != conn && (l.way == by || len(s.links) > wantedLinks && l.silent()) {
			l.drop()
		}
	}
	s.learn(reply.Addresses...)
	s.redial()
}

func (s *session) dialFailed(by *way) {
	gone := errors.Is(by.failure, errGone)
	if by.retryAt = time.Now().Add(tendEvery); !by.proven {
		by.retryAt = time.Now().Add(unprovenPause)
	}
	switch {
	case s.retired:
	case s.established && gone && by.proven:
		s.noteHangUp()
	case s.established:
	case by == s.ways[0] && (gone || fault.KindOf(by.failure) != fault.Remote):
		s.lose(by.failure)
	}
}

// tendFirstDial tries the handle's other address too, and gives up in the end.
func (s *session) tendFirstDial() {
	limit := s.node.config.DialTimeout
	s.waited += tendEvery
	for _, w := range s.ways {
		if !w.dialing && s.waited < limit {
			s.dial(w, limit-s.waited)
		}
	}
	first := s.ways[0]
	switch {
	case s.waited < limit:
	case !first.dialing:
		s.lose(first.failure)
	case s.waited >= 2*limit && s.waited-tendEvery < 2*limit:
		s.node.config.Log.Warnf("%v took the control connection but has not answered for %v; still waiting. Its process may be stopped", s.peer, 2*limit)
	}
}

// redial replaces connections that are gone or silent.
func (s *session) redial() {
	if s.retired {
		return
	}
	var living []*way
	for _, l := range s.links {
		if !l.silent() {
			living = append(living, l.way)
		}
	}
	for _, w := range s.ways {
		due := len(living) == 0 && s.unreachable > 0 || !time.Now().Before(w.retryAt)
		if len(living) < wantedLinks && due && !w.dialing && !slices.Contains(living, w) {
			s.dial(w, redialTimeout)
			if len(living) > 0 {
				return // there is no hurry for a second
			}
		}
	}
}

func (s *session) tried() string {
	if !s.key.dials {
		return "by the peer, which dials it"
	}
	addresses := make([]netip.AddrPort, len(s.ways))
	for i, w := range s.ways {
		addresses[i] = w.address
	}
	return fmt.Sprint("at ", addresses)
}
