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

// mostDescribed keeps a message short on hosts with many NICs.
const mostDescribed = 8

var errPeerLinkDown = errors.New("the peer's link is down")

// choice holds one comm's routes, and knows what keeps this comm off routes that
// may well serve others.
type choice struct {
	config *Config
	// home has the routes that NCCL chose, one for each rail of the device.
	home []candidate
	// all is made on first use. Most comms never leave home.
	all []candidate

	ruledOut  map[Route]error
	peerUnfit map[int]string
}

func newChoice(c *Config) choice {
	return choice{config: c, home: c.pairDevices(), ruledOut: map[Route]error{}}
}

// ranked lists every route, best first.
func (c *choice) ranked() []candidate {
	if c.all == nil {
		c.all = c.config.rank(c.home)
	}
	return c.all
}

// reexamine follows a change in the facts of either end's rails.
func (c *choice) reexamine() { c.home, c.all = c.config.pairDevices(), nil }

func (c *choice) factsOf(r Route) *candidate {
	if c.isHome(r) {
		return &c.home[r.Local]
	}
	return new(c.config.examine(r.Local, r.Remote))
}

func (c *choice) isHome(r Route) bool { return r.Local < len(c.home) && c.home[r.Local].Route == r }

func (c *choice) ruleOut(r Route, cause error) { c.ruledOut[r] = cause }

func (c *choice) forgetRuledOut() { clear(c.ruledOut) }

func (c *choice) notePeer(resume *wire.Resume) {
	for place := range c.config.PeerRails {
		c.config.PeerRails[place].Down = slices.Contains(resume.LinksDown, place)
	}
	c.peerUnfit = resume.Unfit
}

// whyRuledOut returns the standby that cannot serve this comm and the reason, or nothing.
func (c *choice) whyRuledOut(r Route) (standby, reason string) {
	const longestReason = 400
	if cause := c.config.Unfit(r.Local); cause != nil {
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

func (c *choice) peerLinkIsDown(r Route) bool { return c.config.PeerRails[r.Remote].Down }

// mayEverServe is false for a route that no repair of a link would open to this comm.
func (c *choice) mayEverServe(r *candidate) bool {
	return r.reach != impossible && !c.isRuledOut(r.Route)
}

func (c *choice) mayDial(r *candidate) bool {
	return !r.Link.Down() && !c.peerLinkIsDown(r.Route) && c.mayEverServe(r)
}

// promising reports whether nothing is known against r.
func (c *choice) promising(h *Health, r *candidate) bool { return c.mayDial(r) && h.usable(r.ID) }

// first returns the best route that passes a test, or nil.
func (c *choice) first(test func(*candidate) bool) *candidate {
	if home := &c.home[0]; home.reach < doubtful && test(home) {
		return home
	}
	for i := range c.ranked() {
		if test(&c.all[i]) {
			return &c.all[i]
		}
	}
	return nil
}

func (c *choice) firstPromising(h *Health) *candidate {
	return c.first(func(r *candidate) bool { return c.promising(h, r) })
}

// only returns the one route that may be dialed. It is nil if there are none, or more.
func (c *choice) only() *candidate {
	one := c.first(c.mayDial)
	if one != nil && c.first(func(r *candidate) bool { return r.Route != one.Route && c.mayDial(r) }) != nil {
		return nil
	}
	return one
}

// whyNot explains a route that this comm does without.
func (c *choice) whyNot(h *Health, r *candidate) error {
	switch {
	case r.reach == impossible:
	case r.Link.Down():
		return ErrLinkDown
	case c.peerLinkIsDown(r.Route):
		return errPeerLinkDown
	case r.leads() && h.peek(r.ID).cause != nil:
		return h.peek(r.ID).cause
	}
	return errors.New(cmp.Or(r.why, "it does not answer"))
}

// describe says why each route is out of use.
func (c *choice) describe(h *Health) string {
	var states []string
	for _, r := range c.ranked() {
		state := "failed"
		switch {
		case !c.mayEverServe(&r):
			continue
		case r.Link.Down():
			state = "the local link is down"
		case c.peerLinkIsDown(r.Route):
			state = errPeerLinkDown.Error()
		case h.usable(r.ID) && h.works(r.ID):
			state = "it connects"
		case h.usable(r.ID):
			state = "not tried"
		}
		states = append(states, fmt.Sprintf("%v (%s)", r.Route, state))
	}
	return brief(states) + c.describeRuledOut()
}

// describeRuledOut gives a sentence for each reason, or nothing.
func (c *choice) describeRuledOut() (text string) {
	standbys := map[string][]string{}
	for _, r := range c.ranked() {
		standby, reason := c.whyRuledOut(r.Route)
		if r.reach == impossible {
			standby, reason = r.String(), r.why
		}
		if standby != "" && !c.isHome(r.Route) && !slices.Contains(standbys[reason], standby) {
			standbys[reason] = append(standbys[reason], standby)
		}
	}
	const mostReasons = 3
	reasons := slices.Sorted(maps.Keys(standbys))
	for _, reason := range reasons[:min(len(reasons), mostReasons)] {
		text += fmt.Sprintf(". Cannot stand in: %s (%s)", brief(standbys[reason]), reason)
	}
	return text
}

func brief(items []string) string {
	if len(items) > mostDescribed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:mostDescribed], ", "), len(items)-mostDescribed)
	}
	return strings.Join(items, ", ")
}
