package control

// The caller keeps two connections that differ in NIC at both ends, or else at one, so that
// the loss of a NIC delays no message. The side that was called dials too, but only when no
// connection lives: its own address may have changed, or the caller may be stopped or dead.

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"weft/internal/wire"
)

const (
	wantedLinks = 2
	// maxLinks leaves room for those that have been replaced unknown to this side.
	maxLinks = 32
	// maxDials bounds a session's descriptors in an outage, when all sessions dial at once.
	maxDials = 12
	// longestPause spaces the dials by a route that has never worked.
	longestPause = 30 * time.Second
)

// candidate is a route, and what has been seen of it.
type candidate struct {
	route
	// ends has no local address until that is known.
	ends
	proven   bool
	failures int
	retryAt  time.Time
	failure  error
}

// attempt is a dial, up to the peer's hello.
type attempt struct {
	by     *candidate
	cancel context.CancelFunc
	// patient says that it has the long limit.
	patient bool
	// conn is set once the peer's kernel has taken the connection.
	conn *net.TCPConn
	pulse
}

// dialer is the part of a session that makes connections.
type dialer struct {
	hello       wire.Hello
	sameHost    bool
	addresses   []netip.AddrPort // the peer's
	candidates  []*candidate
	attempts    []*attempt
	established bool
}

// learnLocked takes the peer's addresses.
func (s *session) learnLocked(addresses []netip.AddrPort) {
	s.addresses = nil
	for _, address := range addresses {
		address = withoutZone(address)
		if address.IsValid() && !address.Addr().IsUnspecified() && !slices.Contains(s.addresses, address) && len(s.addresses) < wire.MaxAddresses {
			s.addresses = append(s.addresses, address)
		}
	}
	s.planLocked()
}

// planLocked follows a change of address at either end.
func (s *session) planLocked() {
	old := s.candidates
	s.candidates = nil
	for _, r := range s.node.layout.routesTo(s.addresses, s.sameHost) {
		c := &candidate{route: r, ends: ends{r.from, r.to.Addr()}}
		if at := slices.IndexFunc(old, func(c *candidate) bool { return c.route == r }); at >= 0 {
			c = old[at]
		}
		s.candidates = append(s.candidates, c)
	}
	for _, l := range s.links {
		s.proveLocked(l.ends)
	}
}

func (s *session) proveLocked(used ends) {
	for _, c := range s.candidates {
		if c.remote == used.remote && cmp.Or(c.from, used.local) == used.local {
			c.proven = true
		}
	}
}

// hurryLocked ends the pauses, as a change may have mended any route.
func (s *session) hurryLocked() {
	for _, c := range s.candidates {
		c.failures, c.retryAt = 0, time.Time{}
	}
}

func (s *session) dialLocked(by *candidate, limit time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	a := &attempt{by: by, cancel: cancel, patient: limit > s.patience.dialLimit()}
	s.attempts = append(s.attempts, a)
	by.retryAt = time.Now().Add(time.Second)
	s.node.config.Guard.Go(func() {
		defer cancel()
		conn, reply, err := s.dial(ctx, a, limit)
		s.node.mu.Lock()
		defer s.node.mu.Unlock()
		s.attempts = slices.DeleteFunc(s.attempts, func(other *attempt) bool { return other == a })
		if err == nil {
			s.dialedLocked(by, conn, reply)
		} else if ctx.Err() == nil {
			s.dialFailedLocked(by, err)
		}
	})
}

func (s *session) dial(ctx context.Context, a *attempt, limit time.Duration) (*net.TCPConn, *wire.Hello, error) {
	n := s.node
	conn, err := n.connect(ctx, a.by.route, limit)
	if err != nil {
		return nil, nil, err
	}
	n.mu.Lock()
	a.conn, a.by.local = conn, endsOf(conn).local
	if info := tcpInfo(conn); info != nil {
		s.patience.observe(time.Duration(info.Rtt) * time.Microsecond)
	}
	hello := s.hello
	hello.Resumes, hello.Addresses = s.established, n.layout.addresses()
	n.mu.Unlock()
	reply, err := n.greet(ctx, conn, hello)
	return conn, reply, err
}

func (s *session) dialedLocked(by *candidate, conn *net.TCPConn, reply *wire.Hello) {
	by.failures, by.failure, by.retryAt = 0, nil, time.Now().Add(timerPeriod/2)
	if s.attachLocked(conn, reply) == nil {
		abort(conn) // a plain close would cut short the session's last messages
	}
}

func (s *session) dialFailedLocked(by *candidate, failure error) {
	by.failure = failure
	pause := timerPeriod / 2
	if by.failures++; !by.proven && s.established {
		pause = min(timerPeriod<<min(by.failures, 8), longestPause)
	}
	by.retryAt = time.Now().Add(pause)
	switch {
	case s.retired:
	case !s.established:
		s.firstDialFailedLocked(by)
	case errors.Is(failure, ErrGone) && by.proven:
		s.noteHangUpLocked()
		s.refused = true
	case by.bound && by.failures <= maxStrays/2:
		s.node.announceLocked() // the answer may have come by another NIC
	}
}

// liveEndsLocked lists the connections that the peer's kernel answers, even if its process has yet to.
func (s *session) liveEndsLocked() (live []ends) {
	for _, l := range s.liveLinksLocked() {
		live = append(live, l.ends)
	}
	for _, a := range s.attempts {
		if a.conn != nil && a.waited < s.patience.lateAfter() {
			live = append(live, a.by.ends)
		}
	}
	return live
}

// mostApart returns how far apart the connection is from the furthest of the others.
func mostApart(e ends, others []ends) (most int) {
	for _, other := range others {
		most = max(most, e.apart(other))
	}
	return most
}

// redialLocked replaces connections that are gone or late.
func (s *session) redialLocked() {
	if s.retired || !s.established {
		return
	}
	live := s.liveEndsLocked()
	if len(live) == 0 {
		if !s.sameHost && s.unreachable == 0 {
			s.node.announceLocked()
		}
		s.dialAllLocked()
		return
	}
	have := 0
	for _, e := range live {
		have = max(have, mostApart(e, live))
	}
	if !s.key.dials {
		have = bothEnds
	}
	for _, a := range s.attempts {
		if a.conn == nil && mostApart(a.by.ends, live) <= have {
			a.cancel()
		}
	}
	// There is no hurry for a second connection, so one is dialed at a time.
	var best *candidate
	for _, c := range s.candidates {
		if apart := mostApart(c.ends, live); apart > have && time.Now().After(c.retryAt) && len(s.attemptsByLocked(c)) == 0 {
			best, have = c, apart
		}
	}
	if best != nil && len(s.attempts) < maxDials {
		s.dialLocked(best, s.patience.dialLimit())
	}
}

// dialAllLocked tries the routes side by side, and in turns if they are many. A route that has worked
// gets two dials: a patient one outlasts a queue, and short ones find a repair without TCP's backoff.
func (s *session) dialAllLocked() {
	due := slices.Clone(s.candidates)
	slices.SortStableFunc(due, func(a, b *candidate) int { return cmp.Compare(a.failures, b.failures) })
	for _, c := range due {
		running := s.attemptsByLocked(c)
		hasPatient := slices.ContainsFunc(running, func(a *attempt) bool { return a.patient })
		switch wait := time.Until(c.retryAt); {
		case len(s.attempts) >= maxDials:
			return
		case wait > 0 && (len(running) > 0 || wait < timerPeriod):
		case c.proven && !hasPatient && len(running) < 2 && len(s.attempts) < maxDials/2:
			s.dialLocked(c, s.patience.dialLimit()+s.node.config.DialTimeout)
		case len(running) == 0 || len(running) == 1 && hasPatient:
			s.dialLocked(c, s.patience.dialLimit())
		}
	}
}

func (s *session) attemptsByLocked(by *candidate) []*attempt {
	return slices.DeleteFunc(slices.Clone(s.attempts), func(a *attempt) bool { return a.by != by })
}

// pruneLocked drops the connections that others have replaced. Only the caller chooses
// among live ones, or the two sides might drop them all between them.
func (s *session) pruneLocked() {
	live := s.liveLinksLocked()
	kept := live
	if s.key.dials && len(live) > 1 {
		// The newest win a tie, as the peer may know that an older one is broken.
		kept = live[len(live)-1:]
		most := 0
		for i, a := range slices.Backward(live) {
			for _, b := range slices.Backward(live[:i]) {
				if apart := a.apart(b.ends); apart > most {
					kept, most = []*link{a, b}, apart
				}
			}
		}
	}
	for _, l := range slices.Clone(s.links) {
		replaced := len(kept) >= wantedLinks || slices.ContainsFunc(kept, func(k *link) bool { return k.ends == l.ends })
		if !slices.Contains(kept, l) && (replaced || slices.Contains(live, l) || len(s.links) > maxLinks) {
			l.dropLocked()
		}
	}
}
