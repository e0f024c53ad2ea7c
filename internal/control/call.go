package control

// A session's first connection. The likeliest route gets a short head start, and then
// all are dialed side by side: in a ring, most of a host's addresses lead nowhere.

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	headStart = 20 * time.Millisecond
	// maxFirstDials covers two link-local addresses from each of 16 NICs.
	maxFirstDials = 32
)

func (n *Node) helloFor(handle wire.Handle) wire.Hello {
	return wire.Hello{Identity: n.config.Identity, Secret: handle.Secret, Listener: handle.Listener, Session: sys.RandomUint64()}
}

func (n *Node) isHereLocked(handle wire.Handle) bool {
	if handle.Site != 0 && n.site != 0 {
		return handle.Site == n.site
	}
	return n.layout.holdsAll(handle.Addresses())
}

func (n *Node) callLocked(handle wire.Handle) (*session, error) {
	sameHost := n.isHereLocked(handle)
	routes := n.layout.routesTo(handle.Addresses(), sameHost)
	if err := wire.Compatible(n.config.Identity, handle.Identity); err != nil {
		for _, r := range routes[:min(len(routes), maxDials)] {
			n.config.Guard.Go(func() { n.announceVersion(handle, r) })
		}
		return nil, err
	}
	if !sameHost {
		if err := n.checkForeignLocked(handle, routes); err != nil {
			return nil, err
		}
	}
	hello := n.helloFor(handle)
	s := n.newSessionLocked(sessionKey{hello.Session, true}, wire.Peer{Host: handle.Host, Address: handle.Control.Addr()})
	s.hello, s.sameHost, n.dialed[handle.Secret] = hello, sameHost, s
	s.learnLocked(handle.Addresses())
	if len(s.candidates) > 0 {
		s.dialLocked(s.candidates[0], n.config.DialTimeout)
	}
	if len(s.candidates) > 1 {
		time.AfterFunc(headStart, func() {
			n.config.Guard.Run(func() {
				n.mu.Lock()
				defer n.mu.Unlock()
				s.dialFirstLocked()
			})
		})
	}
	return s, nil
}

// announceVersion greets a peer that cannot be served, so that it reports the same
// cause instead of waiting.
func (n *Node) announceVersion(handle wire.Handle, by route) {
	if conn, err := n.connect(context.Background(), by, n.config.DialTimeout); err == nil {
		_, _ = n.greet(context.Background(), conn, n.helloFor(handle)) // the answer is known
		_ = conn.Close()
	}
}

func (s *session) dialFirstLocked() {
	left := s.node.config.DialTimeout - s.calling
	for _, c := range s.candidates {
		if !s.established && !s.retired && left > 0 && len(s.attempts) < maxFirstDials && len(s.attemptsByLocked(c)) == 0 && time.Now().After(c.retryAt) {
			s.dialLocked(c, left)
		}
	}
}

// firstDialFailedLocked gives up at once only if every route has said so. One refusal
// may come from a firewall on one NIC, or from another host that has the same address.
func (s *session) firstDialFailedLocked(by *candidate) {
	if errors.Is(by.failure, ErrGone) && (by == s.candidates[0] || s.node.layout.isNeighbour(by.remote)) {
		s.refused = true
	}
	if !slices.ContainsFunc(s.candidates, func(c *candidate) bool { return !isFinal(c.failure) }) {
		s.loseLocked(by.failure)
		return
	}
	s.dialFirstLocked()
}

func isFinal(failure error) bool {
	return failure != nil && (errors.Is(failure, ErrGone) || fault.KindOf(failure) != fault.Remote)
}

// ageFirstDialLocked dials again, and gives up in the end.
func (s *session) ageFirstDialLocked() {
	limit := s.node.config.DialTimeout
	s.calling += timerPeriod
	if s.refused {
		s.sinceHangUp += timerPeriod
	}
	s.dialFirstLocked()
	switch taken := slices.ContainsFunc(s.attempts, func(a *attempt) bool { return a.conn != nil }); {
	case taken && s.calling >= 2*limit && s.calling-timerPeriod < 2*limit:
		s.node.config.Log.Warnf("%v took the control connection but has not answered for %v; still waiting. Its process may be stopped", s.peer, 2*limit)
	case taken:
	case s.sinceHangUp > redialGrace, s.calling >= limit && len(s.attempts) == 0:
		s.loseLocked(s.firstFailureLocked())
	}
}

// firstFailureLocked says what became of the likeliest route to each address.
func (s *session) firstFailureLocked() error {
	if at := slices.IndexFunc(s.candidates, func(c *candidate) bool { return isFinal(c.failure) }); at >= 0 && (s.refused || !errors.Is(s.candidates[at].failure, ErrGone)) {
		return s.candidates[at].failure
	}
	var told []netip.AddrPort
	var causes []string
	for _, c := range s.candidates {
		if to := withoutZone(c.to); c.failure != nil && !slices.Contains(told, to) {
			told, causes = append(told, to), append(causes, c.failure.Error())
		}
	}
	if len(causes) == 0 {
		return fault.Remote.Errorf("never reached the peer's control port: no running interface of this host can dial %v. Check NCCL_SOCKET_IFNAME on both hosts", s.addresses)
	}
	return fault.Remote.Errorf("never reached the peer's control port. %s. Check that NCCL_SOCKET_IFNAME allows an interface that both hosts share", strings.Join(causes, ". "))
}

// checkForeignLocked refuses another host's handle if it would only lead back to this one.
func (n *Node) checkForeignLocked(handle wire.Handle, routes []route) error {
	switch here := n.config.Identity.Host; {
	case handle.Control.Addr().IsLoopback(): // NCCL's own start would fail there too
		return fault.Usage.Errorf("%s listens on loopback (%v), which %s cannot reach. "+
			"Set NCCL_SOCKET_IFNAME there to an interface that both hosts share", handle.Host, handle.Control, here)
	case len(routes) == 0 && n.layout.holdsAll(handle.Addresses()):
		return fault.Usage.Errorf("%s listens on %v, which is also %s's own address, on %s. "+
			"Set NCCL_SOCKET_IFNAME on both hosts to an interface that they share, or give each host an address of its own",
			handle.Host, handle.Control, here, n.layout.holder(handle.Control.Addr()))
	}
	return nil
}
