package endpoint

// What a sender says of a failed route. It waits for the outcome, so that it
// names the route that came up and not one that is about to be tried.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"weft/internal/log"
)

// routeNews is guarded by the comm's mutex.
type routeNews struct {
	untold *routeFailure
	// pending has been told of with no outcome yet.
	pending *routeFailure
	waits   bool // no route is known to work, and that has been said
}

type routeFailure struct {
	route route
	cause error
	count int
}

// tellOfFailure logs the failure that this comm was the first to meet, if any.
func (s *SendComm) tellOfFailure(outcome string) (told *routeFailure) {
	if told, s.news.untold = s.news.untold, nil; told == nil {
		return nil
	}
	if told.count > 1 {
		outcome = fmt.Sprintf("It keeps failing, %d times so far, and is held out longer each time. %s", told.count, outcome)
	}
	s.tell(log.Failover, fmt.Sprintf("route %v: %v. %s", told.route, told.cause, outcome))
	return told
}

// alertCause makes one piece of news of a lost link, however many peers it led to.
func (s *SendComm) alertCause(verdict string, f *routeFailure) string {
	if errors.Is(f.cause, errLinkDown) {
		return verdict + " " + f.route.rail.info.Name
	}
	return fmt.Sprint(verdict, " ", s.peer.Host, " ", f.route)
}

// tellOfMove follows the coming up of a primary path on r.
func (s *SendComm) tellOfMove(r route) {
	switch pending, home := s.news.pending, s.routes[0]; {
	case s.news.untold != nil:
	case pending != nil && pending.route != r:
		s.news.untold = pending
	case r != home && s.engine.routes.claimDetour(home):
		s.news.untold = &routeFailure{route: home, cause: s.whyNot(home)}
	}
	s.news.waits, s.news.pending = false, nil
	if f := s.tellOfFailure(fmt.Sprintf("Moving its connections to %v, nothing lost", r)); f != nil {
		s.engine.config.Alert.Alertf(log.Failover, s.alertCause("moved", f), "failed over, nothing lost: %s now reaches %s by %v. Route %v failed: %v",
			s.engine.config.Host, s.peer.Host, r, f.route, f.cause)
	}
}

// whyNot explains a route that this comm has not seen to work.
func (s *SendComm) whyNot(r route) error {
	switch {
	case r.rail.linkDown.Load():
		return errLinkDown
	case s.peerLinkIsDown(r):
		return errors.New("the peer's link is down")
	}
	return cmp.Or(s.firstCause, errors.New("it does not work"))
}

// tellOfWait speaks once no route is promising. A comm that waits because of its
// own memory says so even if another has told of the failure, and moved.
func (s *SendComm) tellOfWait() {
	if s.news.waits || !s.failover || slices.ContainsFunc(s.routes, s.promising) {
		return
	}
	ruledOut, home := s.describeRuledOut(), s.homeRoutes()[0]
	if s.news.waits = ruledOut != ""; s.news.waits && s.engine.routes.claimWait(home) && s.news.untold == nil {
		s.news.untold = &routeFailure{route: home, cause: s.whyNot(home)}
	}
	if f := s.tellOfFailure(fmt.Sprintf("No other route is known to work; trying for up to %v%s", s.outageLimit(), ruledOut)); f != nil {
		s.news.pending = f
		s.engine.config.Alert.Alertf(log.Failover, s.alertCause("waits", f), "waiting for a link, for up to %v: %s has no working route to %s%s. Route %v failed: %v",
			s.outageLimit(), s.engine.config.Host, s.peer.Host, ruledOut, f.route, f.cause)
	}
}

func (s *SendComm) tellOfReturn(r route) {
	if isNews, lasted := s.engine.routes.markUp(r); isNews {
		news := fmt.Sprintf("route %v works again, after %v", r, lasted.Round(100*time.Millisecond))
		s.tell(log.Recovery, news)
		s.engine.config.Alert.Alertf(log.Recovery, "recovered "+r.rail.info.Name, "recovered: from %s to %s, %s", s.engine.config.Host, s.peer.Host, news)
	}
}

// worthALine thins out the messages of a route that keeps failing.
func worthALine(failures int) bool {
	for failures > 0 && failures%10 == 0 {
		failures /= 10
	}
	return failures == 1
}
