package route

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"weft/internal/log"
	"weft/internal/wire"
)

// choice ranks one comm's routes, and knows what keeps this comm off routes that
// may well serve others.
type choice struct {
	all []Route // best first
	// home is the start of all: the routes in use when all is well.
	home  []Route
	unfit func(local int) error

	ruledOut map[Route]error
	// From the receiver's last Resume.
	peerLinksDown []int
	peerUnfit     map[int]string
}

func newChoice(c Config) choice {
	all := rank(c)
	return choice{all: all, home: all[:c.DeviceRails], unfit: c.Unfit, ruledOut: map[Route]error{}}
}

// rank lists every route, starting with those between the two devices.
func rank(c Config) (routes []Route) {
	// A standby's turn counts from 1. The device's own rails have 0.
	turns := func(local, remote int) (int, int) {
		return max(local+1-c.DeviceRails, 0), max(remote+1-c.PeerDeviceRails, 0)
	}
	add := func(local, remote int) {
		here, there := turns(local, remote)
		r := Route{ID{c.Links[local], c.Peer, c.PeerRails[remote]}, local, remote, min(here, 1) + min(there, 1)}
		if !slices.Contains(routes, r) {
			routes = append(routes, r)
		}
	}
	for local := range c.DeviceRails {
		add(local, local%c.PeerDeviceRails)
	}
	if !c.Failover {
		return routes
	}
	// Rails of equal place are the likeliest to share a network.
	for i := range min(len(c.Links), len(c.PeerRails)) {
		add(i, i)
	}
	for local := range c.Links {
		for remote := range c.PeerRails {
			add(local, remote)
		}
	}
	// That is all that counts over sockets, where the kernel picks the NIC. Elsewhere an
	// end leaves the NIC that NCCL chose only if it must, and the sender before the receiver.
	if !c.KernelRoutes {
		slices.SortStableFunc(routes, func(a, b Route) int {
			aHere, aThere := turns(a.Local, a.Remote)
			bHere, bThere := turns(b.Local, b.Remote)
			return cmp.Or(cmp.Compare(max(aHere, aThere), max(bHere, bThere)), cmp.Compare(a.Standbys, b.Standbys),
				cmp.Compare(min(aThere, 1), min(bThere, 1)))
		})
	}
	return routes
}

func (c *choice) ruleOut(r Route, cause error) { c.ruledOut[r] = cause }

func (c *choice) forgetRuledOut() { clear(c.ruledOut) }

func (c *choice) notePeer(resume *wire.Resume) {
	c.peerLinksDown, c.peerUnfit = resume.LinksDown, resume.Unfit
}

// whyRuledOut returns the standby that cannot serve this comm and the reason, or nothing.
func (c *choice) whyRuledOut(r Route) (standby, reason string) {
	const longestReason = 400
	if cause := c.unfit(r.Local); cause != nil {
		return r.Link.Name, cause.Error()
	}
	if cause, unfit := c.peerUnfit[r.Remote]; unfit && r.Standbys > 0 {
		return r.PeerRail + " of " + r.Peer.Host, log.Excerpt(cause, longestReason)
	}
	if cause := c.ruledOut[r]; cause != nil {
		return r.String(), cause.Error()
	}
	return "", ""
}

func (c *choice) isRuledOut(r Route) bool {
	standby, _ := c.whyRuledOut(r)
	return standby != ""
}

func (c *choice) peerLinkIsDown(r Route) bool { return slices.Contains(c.peerLinksDown, r.Remote) }

// promising reports whether nothing is known against r.
func (c *choice) promising(h *Health, r Route) bool {
	return h.usable(r.ID) && !c.peerLinkIsDown(r) && !c.isRuledOut(r)
}

func (c *choice) anyPromising(h *Health) bool {
	return slices.ContainsFunc(c.all, func(r Route) bool { return c.promising(h, r) })
}

// choose returns the best promising route or, failing that, each in turn.
func (c *choice) choose(h *Health, attempt int) (Route, bool) {
	var turns []Route
	for _, r := range c.all {
		switch {
		case c.promising(h, r):
			return r, true
		case r.Link.Down() || c.isRuledOut(r):
		case c.peerLinkIsDown(r) && slices.ContainsFunc(turns, func(t Route) bool { return t.Remote == r.Remote }):
			// One route is enough to learn that the link is back.
		case h.proven(r.ID):
			// One that has worked is the likeliest to work again.
			turns = slices.Insert(append(turns, r), len(turns)/2, r)
		default:
			turns = append(turns, r)
		}
	}
	if len(turns) == 0 {
		return Route{}, false
	}
	return turns[attempt%len(turns)], true
}

// whyNot explains a route that this comm has not seen to work.
func (c *choice) whyNot(r Route, firstCause error) error {
	switch {
	case r.Link.Down():
		return ErrLinkDown
	case c.peerLinkIsDown(r):
		return errors.New("the peer's link is down")
	}
	return cmp.Or(firstCause, errors.New("it does not work"))
}

// describe says why each route is out of use.
func (c *choice) describe(h *Health) string {
	var states []string
	for _, r := range c.all {
		state := "failed"
		switch {
		case c.isRuledOut(r):
			continue
		case r.Link.Down():
			state = "the local link is down"
		case c.peerLinkIsDown(r):
			state = "the peer's link is down"
		case h.usable(r.ID):
			state = "not tried"
		}
		states = append(states, fmt.Sprintf("%v (%s)", r, state))
	}
	return strings.Join(states, ", ") + c.describeRuledOut()
}

// describeRuledOut gives a sentence for each reason, or nothing.
func (c *choice) describeRuledOut() (text string) {
	standbys := map[string][]string{}
	for _, r := range c.all {
		if standby, reason := c.whyRuledOut(r); standby != "" && !slices.Contains(standbys[reason], standby) {
			standbys[reason] = append(standbys[reason], standby)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(standbys)) {
		text += fmt.Sprintf(". Cannot stand in: %s (%s)", strings.Join(standbys[reason], ", "), reason)
	}
	return text
}
