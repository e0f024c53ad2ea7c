package slow

// All ranks leave a collective at about the same moment. So the rank that spent the least time
// in it came last, and the differences of the times are those of the arrivals.

import (
	"cmp"
	"maps"
	"slices"

	"weft/internal/monitor"
	"weft/internal/wire"
)

const (
	// startUpCalls are left out: ranks connect, compile and tune in them.
	startUpCalls = 8
	leastSamples = 10
	// leastMemory is how many seconds a communicator's samples count at least, once it is no longer used.
	leastMemory = 60
)

// Lateness is how one rank arrives at the timed collectives of one communicator. Its times are means, in seconds.
type Lateness struct {
	Process      wire.Process `json:"process"`
	Communicator string       `json:"communicator"`
	// Rank is its number in that communicator.
	Rank int `json:"rank"`
	// Late is how long after the first rank it arrives, and Awaited how long all others wait for it alone.
	Late    float64 `json:"lateSeconds"`
	Awaited float64 `json:"awaitedSeconds"`
	// It came last in Last of the Samples.
	Last    int `json:"last"`
	Samples int `json:"samples"`
}

// group is the ranks of a communicator that are in view, and the collectives that all of them have timed.
type group struct {
	members []*member
	rounds  []round // oldest first
	// period is the mean time from one call to the next, and span the time that the rounds cover.
	period, span float64
}

type member struct {
	snapshot *monitor.Snapshot
	record   *monitor.Communicator
	samples  map[uint64]monitor.Sample
	seconds  []float64 // for each round
}

// round is one collective. Its times are in ascending order.
type round struct {
	number uint64
	times  []float64
}

func (r round) spread() float64 { return r.times[len(r.times)-1] - r.times[0] }

func groupsOf(snapshots []monitor.Snapshot) (groups []*group) {
	byID := map[string][]*member{}
	for i := range snapshots {
		for j := range snapshots[i].Communicators {
			if m := newMember(&snapshots[i], &snapshots[i].Communicators[j]); len(m.samples) >= leastSamples {
				byID[m.record.ID] = append(byID[m.record.ID], m)
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if g := newGroup(byID[id]); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

func newMember(s *monitor.Snapshot, record *monitor.Communicator) *member {
	m := &member{snapshot: s, record: record, samples: map[uint64]monitor.Sample{}}
	for _, sample := range record.Samples {
		if sample.Number > startUpCalls && !sample.Rooted && !record.Closed {
			m.samples[sample.Number] = sample
		}
	}
	return m
}

// newGroup returns nil if there is too little to go by. A rank that is alone in view still shows how long it waits there.
func newGroup(members []*member) *group {
	slices.SortStableFunc(members, func(a, b *member) int { return cmp.Compare(a.record.Rank, b.record.Rank) })
	g, first := &group{members: members}, members[0]
	for _, number := range slices.Sorted(maps.Keys(first.samples)) {
		if !slices.ContainsFunc(members, func(m *member) bool { _, timed := m.samples[number]; return !timed }) {
			g.rounds = append(g.rounds, round{number, sortedBy(members, func(m *member) float64 { return m.samples[number].Seconds })})
		}
	}
	if len(g.rounds) < leastSamples {
		return nil
	}
	g.measurePeriod()
	if g.period <= 0 || first.samples[g.rounds[len(g.rounds)-1].number].Age > max(leastMemory, g.span) {
		return nil
	}
	// A checkpoint or a hiccup would outweigh all other rounds.
	for range max(len(g.rounds)/16, 1) {
		widest := slices.MaxFunc(g.rounds, by(round.spread))
		g.rounds = slices.DeleteFunc(g.rounds, func(r round) bool { return r.number == widest.number })
	}
	for _, m := range members {
		for _, r := range g.rounds {
			m.seconds = append(m.seconds, m.samples[r.number].Seconds)
		}
	}
	return g
}

// measurePeriod leaves out the two longest gaps, as a pause for one rank holds up the others a call later.
func (g *group) measurePeriod() {
	type gap struct{ seconds, calls float64 }
	var gaps []gap
	for i, r := range g.rounds[1:] {
		before, after := g.members[0].samples[g.rounds[i].number], g.members[0].samples[r.number]
		gaps = append(gaps, gap{before.Age - after.Age, float64(after.Number - before.Number)})
		g.span += gaps[i].seconds
	}
	slices.SortFunc(gaps, by(func(g gap) float64 { return -g.seconds }))
	var sum gap
	for _, kept := range gaps[2:] {
		sum = gap{sum.seconds + kept.seconds, sum.calls + kept.calls}
	}
	// A host can queue many calls within the millisecond to which ages are known.
	g.period = cmp.Or(sum.seconds/sum.calls, median(g.rounds, func(r round) float64 { return r.times[len(r.times)-1] }))
}

// mean takes the rounds from one index up to another.
func mean(from, to int, value func(i int) float64) (sum float64) {
	for i := from; i < to; i++ {
		sum += value(i)
	}
	return sum / float64(to-from)
}

func (g *group) mean(value func(i int) float64) float64 { return mean(0, len(g.rounds), value) }

func (g *group) lateness(m *member) Lateness {
	l := Lateness{Process: m.snapshot.Process, Communicator: m.record.ID, Rank: m.record.Rank, Samples: len(g.rounds)}
	l.Late = g.mean(func(i int) float64 { return g.rounds[i].times[len(g.members)-1] - m.seconds[i] })
	l.Awaited = g.mean(func(i int) float64 { return max(g.rounds[i].times[1]-m.seconds[i], 0) })
	for i, r := range g.rounds {
		if m.seconds[i] < r.times[1] {
			l.Last++
		}
	}
	return l
}

func latenessOf(groups []*group) (all []Lateness) {
	for _, g := range groups {
		for i := 0; len(g.members) > 1 && i < len(g.members); i++ {
			all = append(all, g.lateness(g.members[i]))
		}
	}
	slices.SortStableFunc(all, by(func(l Lateness) float64 { return -l.Late }))
	return all
}
