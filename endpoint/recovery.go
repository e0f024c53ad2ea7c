package endpoint

// Whatever happens to a path, the comm recovers one way. The sender leads:
//
//  1. It stops posting and says Reset.
//  2. The receiver fences all its paths, and says Resume with what it holds.
//  3. The sender fences its own, and takes back each send that has not landed.
//  4. It dials a new primary on the best route that is left. The receiver grants
//     its open buffers anew, and the sender repeats what was not acknowledged.
//
// Nothing of an earlier attempt outlives step 2, and a buffer that is written
// twice gets the same bytes. No clock runs while the sender waits for Resume: a
// peer that does not answer is stopped, or the control channel will say that it
// is lost.

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

const (
	// Each dial gets longer than the last. A new comm's are more patient, as
	// thousands may be connecting at once.
	firstDialTimeout   = 500 * time.Millisecond
	longestDialTimeout = 2 * time.Second
	longestPause       = 250 * time.Millisecond
)

type phase uint8

const (
	running   phase = iota
	resetting       // waiting for Resume
	pausing         // waiting to dial
)

// recovery is the sender's state between a fault and the next finished transfer.
type recovery struct {
	phase phase
	epoch uint32
	// broken is the path that began this reset, if a fault did.
	broken      *path
	brokenCause error
	brokenAt    time.Time

	firstCause    error
	attempts      int
	outage, pause time.Duration
	// avoided lists the home routes that were unusable when the primary was dialed.
	avoided []route
}

// recoverable is false for a cause that every other path would meet too. At a
// resource limit, a comm that has worked may yet get its old route back.
func (c *comm) recoverable(cause error) bool {
	kind := fault.KindOf(cause)
	lasting := transport.IsPermanent(cause) || kind == fault.Usage || kind == fault.Internal || fault.AtLimit(cause) && !c.connected.Load()
	return c.failover && !lasting
}

func (s *SendComm) recover(p *path, cause error) {
	if s.phase == running {
		s.broken, s.brokenCause, s.brokenAt = p, cause, s.engine.now()
		s.peerLinksDown, s.peerUnfit = nil, nil // until the next Resume
		// Any other cause may only mean that the peer has left.
		if errors.Is(cause, errLinkDown) {
			s.holdOut()
			s.tellOfWait() // the control channel may have gone with the link
		}
		s.reset()
	}
}

func (s *SendComm) reset() {
	if s.saidClose || s.verdict != nil {
		return
	}
	s.phase = resetting
	s.epoch++
	for _, p := range s.paths {
		p.state = down
	}
	s.primary, s.bulk, s.liveness = nil, bulk{warned: s.bulk.warned}, liveness{doubts: s.doubts}
	s.conversation.Send(wire.Message{Reset: &wire.Reset{Epoch: s.epoch}})
}

func (s *SendComm) hearResume(resume *wire.Resume) (err error) {
	var expected bool
	s.locked(func() { expected = s.phase == resetting && resume.Epoch == s.epoch && !s.saidClose })
	if !expected {
		return nil
	}
	if err := s.closePaths(); err != nil {
		return err
	}
	s.locked(func() {
		if s.saidClose {
			return
		}
		s.peerLinksDown, s.peerUnfit = resume.LinksDown, resume.Unfit
		if err = s.takeBack(resume); err == nil {
			err = s.reckon()
		}
	})
	if err == nil {
		s.dialWhenDue(0)
	}
	return err
}

// takeBack returns every send that has not landed to where it began.
func (s *SendComm) takeBack(resume *wire.Resume) error {
	if err := s.copies.acknowledge(resume.Received, resume.Released); err != nil {
		return err
	}
	s.copies.posted = 0
	later := s.waiting
	s.waiting, s.grants, s.cutting, s.announce = matchQueue[*send]{}, matchQueue[wire.Grant]{}, queue[*send]{}, queue[wire.DataMsg]{}
	for s.writing.len() > 0 {
		r := s.writing.pop().value
		switch {
		case slices.Contains(resume.Unfinished, r.key):
			if s.waiting.add(r.key, r); s.isSmall(r) {
				s.starved++
			}
		case r.cut < len(r.data):
			return breach("it holds all of %v, which was not all sent", r.key)
		default:
			r.pending.Store(0)
		}
	}
	for w := range later.all() {
		s.waiting.push(w)
	}
	for w := range s.waiting.all() {
		s.announceSend(w.value)
	}
	s.spendCredit()
	return nil
}

// reckon books the fault, now that the peer has shown that it lives, and gives
// up if the outage has lasted too long.
func (s *SendComm) reckon() error {
	s.phase, s.pause = pausing, 0
	p := s.broken
	if p == nil {
		return nil
	}
	s.holdOut()
	s.broken, s.firstCause = nil, cmp.Or(s.firstCause, s.brokenCause)
	p.countFailure()
	if s.attempts++; s.attempts > len(s.routes) {
		s.pause = min(periods[quick]<<min(s.attempts-len(s.routes), 16), longestPause)
	}
	return s.outlasted()
}

// holdOut takes the broken path's route out of use for all comms, unless its
// failure says nothing about the route.
func (s *SendComm) holdOut() {
	p := s.broken
	if s.isRuledOut(p.route) || !p.wasUp() && p.route.standbys > 0 && s.peerLinkIsDown(p.route) {
		return
	}
	if failures := s.engine.routes.markDown(p.route, p.wasUp(), s.brokenAt); worthALine(failures) {
		s.news.untold = &routeFailure{p.route, s.brokenCause, failures}
	}
}

func (s *SendComm) outageLimit() time.Duration {
	if s.connected.Load() {
		return s.engine.config.OutageTimeout
	}
	return s.engine.config.ConnectTimeout
}

// outlasted returns the comm's final error once its time is up.
func (s *SendComm) outlasted() error {
	if s.outage < s.outageLimit() {
		return nil
	}
	var tried []string
	for _, r := range s.routes {
		if !s.isRuledOut(r) {
			tried = append(tried, s.engine.routes.verdict(r, s.peerLinkIsDown(r)))
		}
	}
	cause, routes := cmp.Or(s.firstCause, errLinkDown), strings.Join(tried, ", ")+s.describeRuledOut()
	if !s.connected.Load() {
		return fault.Remote.Errorf("%w. Tried for %v (NCCL_WEFT_CONNECT_TIMEOUT): %s", cause, s.outageLimit(), routes)
	}
	return fault.Remote.Errorf("gave up after an outage of %v (NCCL_WEFT_OUTAGE_TIMEOUT) and %d attempts, on %s. It began so: %w",
		s.outageLimit(), s.attempts, routes, cause)
}

func (s *SendComm) dialTimeout() time.Duration {
	left := max(s.outageLimit()-s.outage, periods[slow])
	switch {
	case !s.failover, !s.connected.Load() && len(s.routes) == 1:
		return s.engine.config.ConnectTimeout
	case !s.connected.Load():
		return min(longestDialTimeout<<min(s.attempts/len(s.routes), 16), left)
	}
	return min(firstDialTimeout<<min(s.attempts/len(s.routes), 16), longestDialTimeout, left)
}

// dialWhenDue dials the primary once the pause is over.
func (s *SendComm) dialWhenDue(elapsed time.Duration) {
	var order *dialOrder
	s.locked(func() {
		if s.phase != pausing || s.saidClose {
			return
		}
		s.pause, s.outage = s.pause-elapsed, s.outage+elapsed
		s.tellOfWait()
		r, found := s.chooseRoute()
		if found && s.pause <= 0 {
			s.phase = running
			s.avoided = slices.DeleteFunc(slices.Clone(s.homeRoutes()), func(home route) bool {
				return home == r || !s.failover || s.promising(home)
			})
			for _, home := range s.avoided {
				if s.peerLinkIsDown(home) {
					s.engine.routes.markDown(home, false, s.engine.now()) // so that it is scouted
				}
			}
			s.planBulk(r)
			order = s.order(place{r, s.primaryLane}, primaryPath, s.dialTimeout())
		} else if err := s.outlasted(); err != nil {
			s.fail(err)
		} else {
			s.watch(quick)
		}
	})
	if order != nil {
		s.dial(order)
	}
}

// recovered ends an outage. A path that only comes up proves too little: it may
// lose every large packet.
func (s *SendComm) recovered() {
	if s.attempts > 0 && s.phase == running {
		s.firstCause, s.attempts, s.outage, s.doubts = nil, 0, 0, 0
	}
}

// tendFailback sends a scout down each avoided route, and goes home when one works.
func (s *SendComm) tendFailback() (orders []*dialOrder) {
	if len(s.avoided) == 0 || s.primary == nil || s.primary.state != up {
		return nil
	}
	for _, r := range s.avoided {
		if s.engine.routes.usable(r) {
			s.reset()
			return nil
		}
		if s.engine.routes.claimScout(r) {
			orders = append(orders, s.order(place{r, callerLane}, scoutPath, longestDialTimeout))
		}
	}
	s.watch(slow)
	return orders
}
