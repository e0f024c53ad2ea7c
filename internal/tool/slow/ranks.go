package slow

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"weft/internal/monitor"
	"weft/internal/verdict"
)

const (
	// A rank must lag the typical one by leastLagShare of the time from call to call, and by leastLag
	// seconds. Below those, its place in a ring or a tree can make the difference.
	leastLagShare, leastLag = 0.02, 50e-6
	// lagBeyond is how many times its lag must exceed the range of the middle half of the other ranks.
	lagBeyond = 4
	// chance bounds how often ranks that are late at random have one of them named.
	chance = 1e-4
)

// RankFinding is the rank that stands out.
type RankFinding struct {
	Lateness
	Summary string `json:"summary"`
}

// suspect is a rank that stands out in one communicator.
type suspect struct {
	*member
	group *group
	lag   float64 // the mean seconds behind the typical rank
	// own is its lag as a fraction of the time, less what it lost in other communicators.
	own float64
}

func slowestRank(groups []*group, link *LinkFinding) *RankFinding {
	// The fraction of its time that each process spends in collectives.
	inCalls := map[*monitor.Snapshot]float64{}
	for _, g := range groups {
		for _, m := range g.members {
			inCalls[m.snapshot] += g.timeInCalls(m)
		}
	}
	var suspects []suspect
	for _, g := range groups {
		elsewhere := func(m *member) float64 { return inCalls[m.snapshot] - g.timeInCalls(m) }
		usual := quantile(sortedBy(g.members, elsewhere), 0.25)
		for _, s := range g.suspects() {
			// A rank that is late here because it waited in another communicator is no culprit.
			late := s.lag / g.period
			if s.own = late - max(elsewhere(s.member)-usual, 0); s.own >= late/2 && !s.isExcusedBy(link) {
				suspects = append(suspects, s)
			}
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	worst := slices.MaxFunc(suspects, by(func(s suspect) float64 { return s.own }))
	lateness := worst.group.lateness(worst.member)
	return &RankFinding{lateness, worst.describe(lateness)}
}

func (g *group) timeInCalls(m *member) float64 {
	return g.mean(func(i int) float64 { return m.seconds[i] }) / g.period
}

// duration is the mean time of a collective once all ranks are there.
func (g *group) duration() float64 {
	return g.mean(func(i int) float64 { return g.rounds[i].times[0] })
}

// isExcusedBy reports whether a slow link may be the cause. It holds up its own ends in calls
// that are not timed, and has ranks leave a collective at different moments.
func (s suspect) isExcusedBy(link *LinkFinding) bool {
	host := s.snapshot.Process.Host
	return link != nil && (host == link.From.Host || host == link.To.Host || s.lag < s.group.duration())
}

// lagIn is how long after the median of the other ranks m came to a round.
func (g *group) lagIn(m *member, i int) float64 {
	times, own := g.rounds[i].times, m.seconds[i]
	other := func(place int) float64 {
		if times[place] >= own {
			place++
		}
		return times[place]
	}
	others := len(times) - 1
	return (other((others-1)/2)+other(others/2))/2 - own
}

func (g *group) suspects() (found []suspect) {
	if len(g.members) < 2 {
		return nil
	}
	all, count := make([]suspect, len(g.members)), len(g.rounds)
	for i, m := range g.members {
		all[i] = suspect{member: m, group: g, lag: g.mean(func(i int) float64 { return g.lagIn(m, i) })}
	}
	others := sortedBy(all, func(s suspect) float64 { return s.lag })[:len(all)-1]
	telling := max(leastLag, leastLagShare*max(g.period, g.duration()))
	least := max(telling, lagBeyond*(quantile(others, 0.75)-quantile(others, 0.25)))
	return where(all, func(s suspect) bool {
		third := func(n int) float64 {
			return mean(n*count/3, (n+1)*count/3, func(i int) float64 { return g.lagIn(s.member, i) })
		}
		// What has only just begun, or is over, may be a checkpoint or a slow start.
		return s.lag >= least && min(third(0), third(1), third(2)) >= s.lag/4 &&
			g.chanceOfPlaces(s.member, telling) <= chance/float64(len(all))
	})
}

// chanceOfPlaces bounds the chance that a rank like any other comes as late in the order of arrival as m
// did, in the rounds whose arrivals were that far apart. It is Chernoff's bound on Fisher's sum of logarithms.
func (g *group) chanceOfPlaces(m *member, leastSpread float64) float64 {
	size := float64(len(g.members))
	var rounds, surprise float64
	for i, r := range g.rounds {
		if r.spread() >= leastSpread {
			fromLast := sort.Search(len(r.times), func(place int) bool { return r.times[place] > m.seconds[i] })
			rounds, surprise = rounds+1, surprise+math.Log(size/float64(fromLast))
		}
	}
	bound := 1.0
	for _, tilt := range [...]float64{0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8} {
		moment := mean(1, len(g.members)+1, func(place int) float64 { return math.Pow(size/float64(place), tilt) })
		bound = min(bound, math.Exp(rounds*math.Log(moment)-tilt*surprise))
	}
	return bound
}

func (s suspect) describe(l Lateness) string {
	text := fmt.Sprintf("The slowest rank is %v: it comes %s after the typical rank to the collectives of communicator %s, "+
		"which are %s apart. It came last in %d of %d that were timed over %s, and all others wait %s a call for it.",
		l.Process, monitor.Span(s.lag), verdict.ShortID(l.Communicator), monitor.Span(s.group.period), l.Last, l.Samples, monitor.Span(s.group.span), monitor.Span(l.Awaited))
	if seen := len(s.group.members); seen < s.record.Size {
		text += fmt.Sprintf(" Only %d of the %d ranks were compared.", seen, s.record.Size)
	}
	if slices.ContainsFunc(s.snapshot.Communicators, func(c monitor.Communicator) bool { return len(c.Exchanges) > 0 }) {
		text += " Its sends and receives are not timed, so it may itself wait for one of their peers."
	}
	return text
}
