package endpoint

// Which of its routes a sender dials.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"weft/internal/log"
	"weft/internal/wire"
)

// obstacles is what keeps one comm off routes that may well serve others. The
// comm's mutex guards it.
type obstacles struct {
	ruledOut map[route]error
	// From the receiver's last Resume.
	peerLinksDown []int
	peerUnfit     map[int]string
}

// planRoutes lists every route, best first, starting with those between the two devices.
func (s *SendComm) planRoutes(theirs *wire.Terms) {
	// A standby's turn counts from 1. The device's own rails have 0.
	turns := func(local, peer int) (int, int) {
		return max(local+1-len(s.device.rails), 0), max(peer+1-theirs.DeviceRails, 0)
	}
	add := func(local, peer int) {
		here, there := turns(local, peer)
		if r := (route{s.peer, s.rails[local], theirs.Rails[peer], peer, min(here, 1) + min(there, 1)}); !slices.Contains(s.routes, r) {
			s.routes = append(s.routes, r)
		}
	}
	for local := range s.device.rails {
		add(local, local%theirs.DeviceRails)
	}
	if !s.failover {
		return
	}
	// Rails of equal place are the likeliest to share a network.
	for i := range min(len(s.rails), len(theirs.Rails)) {
		add(i, i)
	}
	for local := range s.rails {
		for peer := range theirs.Rails {
			add(local, peer)
		}
	}
	// That is all that counts over sockets, where the kernel picks the NIC. Elsewhere an
	// end leaves the NIC that NCCL chose only if it must, and the sender before the receiver.
	if !s.device.rails[0].info.KernelRoutes {
		slices.SortStableFunc(s.routes, func(a, b route) int {
			aHere, aThere := turns(slices.Index(s.rails, a.rail), a.peerIndex)
			bHere, bThere := turns(slices.Index(s.rails, b.rail), b.peerIndex)
			return cmp.Or(cmp.Compare(max(aHere, aThere), max(bHere, bThere)), cmp.Compare(a.standbys, b.standbys),
				cmp.Compare(min(aThere, 1), min(bThere, 1)))
		})
	}
}

// homeRoutes are those that the comm uses when all is well.
func (s *SendComm) homeRoutes() []route { return s.routes[:len(s.device.rails)] }

// ruleOut keeps the comm off p's route until it has been home again.
func (s *SendComm) ruleOut(p *path, cause error) {
	if s.ruledOut == nil {
		s.ruledOut = map[route]error{}
	}
	s.ruledOut[p.route] = cause
}

// whyRuledOut returns the standby that cannot serve this comm and the reason, or nothing.
func (s *SendComm) whyRuledOut(r route) (standby, reason string) {
	const longestReason = 400
	if cause := s.whyUnfit(r.rail); cause != nil {
		return r.rail.info.Name, cause.Error()
	}
	if cause, unfit := s.peerUnfit[r.peerIndex]; unfit && r.standbys > 0 {
		return r.peerRail + " of " + s.peer.Host, log.Excerpt(cause, longestReason)
	}
	if cause := s.ruledOut[r]; cause != nil {
		return r.String(), cause.Error()
	}
	return "", ""
}

func (s *SendComm) isRuledOut(r route) bool {
	standby, _ := s.whyRuledOut(r)
	return standby != ""
}

// describeRuledOut gives a sentence for each reason, or nothing.
func (s *SendComm) describeRuledOut() (text string) {
	standbys := map[string][]string{}
	for _, r := range s.routes {
		if standby, reason := s.whyRuledOut(r); standby != "" && !slices.Contains(standbys[reason], standby) {
			standbys[reason] = append(standbys[reason], standby)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(standbys)) {
		text += fmt.Sprintf(". Cannot stand in: %s (%s)", strings.Join(standbys[reason], ", "), reason)
	}
	return text
}

func (s *SendComm) peerLinkIsDown(r route) bool { return slices.Contains(s.peerLinksDown, r.peerIndex) }

// promising reports whether nothing is known against r.
func (s *SendComm) promising(r route) bool {
	return s.engine.routes.usable(r) && !s.peerLinkIsDown(r) && !s.isRuledOut(r)
}

// chooseRoute returns the best promising route or, failing that, each in turn.
func (s *SendComm) chooseRoute() (route, bool) {
	var turns []route
	for _, r := range s.routes {
		switch {
		case !s.failover || s.promising(r):
			return r, true
		case r.rail.linkDown.Load() || s.isRuledOut(r):
		case s.peerLinkIsDown(r) && slices.ContainsFunc(turns, func(t route) bool { return t.peerIndex == r.peerIndex }):
			// One route is enough to learn that the link is back.
		case s.engine.routes.proven(r):
			// One that has worked is the likeliest to work again.
			turns = slices.Insert(append(turns, r), len(turns)/2, r)
		default:
			turns = append(turns, r)
		}
	}
	if len(turns) == 0 {
		return route{}, false
	}
	return turns[s.attempts%len(turns)], true
}

// forgetMisses follows the repair of a home route. If it was enough to move one
// end, the routes that moved the other failed only for the same fault.
func (s *SendComm) forgetMisses() {
	for _, r := range s.routes {
		if r.standbys == 1 && s.primary != nil && s.primary.route.standbys == 1 {
			s.engine.routes.forgetUnproven(r)
		}
	}
}
