package judge

// Pairs that run at once may fill a link between two switches, which makes healthy NICs slow or lossy.
// So these two faults are confirmed in quiet rounds, in which few of the rail's NICs take part.

import (
	"cmp"
	"slices"
)

const (
	// A quiet round has a pair for every nicsPerQuietPair of the rail, or else leastQuietPairs.
	nicsPerQuietPair, leastQuietPairs = 16, 2
	// mostRepeats bounds the distant pairs of a rail that are repeated at once, as all may share one uplink.
	// When as many have passed, the rest is put down to congestion too.
	mostRepeats = 4
	// toAcquit is the quiet trials without a fault after which a NIC gets no more.
	toAcquit = 2
)

func mayBeCongestion(o Outcome) bool { return o == Slow || o == Lossy }

func (c *Check) quietPairs(rail int) int {
	return max(len(c.rails[rail])/nicsPerQuietPair, leastQuietPairs)
}

// begin notes the round whose trials are recorded next.
func (c *Check) begin(pairs []Pair) []Pair {
	clear(c.load)
	c.latest = len(c.trials)
	for _, p := range pairs {
		c.load[c.nics[p.A].Rail]++
	}
	return pairs
}

func (a *assessment) latestRoundHadAPass() bool { return slices.Contains(a.outcomes[a.latest:], Good) }

// needsQuiet reports whether a charge would do for blame, but may rest on congestion.
func (c charge) needsQuiet() bool {
	due := toConfirm
	if c.passes == 0 {
		due = toBlame
	}
	return mayBeCongestion(c.outcome) && c.outweighs(toBlame) && c.quietFailures < due && c.quietPasses < toAcquit
}

// isCongestion reports whether a NIC has failed only in crowded rounds, and has passed in a quiet one.
func (c charge) isCongestion() bool {
	return mayBeCongestion(c.outcome) && c.passes > 0 && c.quietPasses > 0 && c.quietFailures == 0
}

// meetQuietly fills what room a round has left with the suspects that need a quiet trial, the likeliest first.
func (r *round) meetQuietly(suspects []suspect) {
	shuffle(suspects, r.pinRounds) // neighbours would share an uplink
	slices.SortStableFunc(suspects, func(x, y suspect) int {
		return cmp.Or(y.quietFailures-x.quietFailures, x.quietPasses-y.quietPasses, x.passes-y.passes)
	})
	for _, s := range suspects {
		if rail := r.nics[s.nic].Rail; r.isFree(s.nic) && r.planned[rail] < r.quietPairs(rail) {
			if witness, _ := r.nearest(r.witnesses(rail), s.nic); witness >= 0 {
				r.add(Pair{A: s.nic, B: witness})
			}
		}
	}
}

// repeatQuietly repeats a few of the slow or lossy pairs, the worst first.
func (r *round) repeatQuietly(faults []Fault) {
	slices.SortStableFunc(faults, func(x, y Fault) int {
		a, b := r.trials[x.Trials[0]], r.trials[y.Trials[0]]
		return cmp.Or(len(y.Trials)-len(x.Trials), cmp.Compare(a.slowerGbps(), b.slowerGbps()))
	})
	relieved := r.countRelieved()
	for _, f := range faults {
		p := r.trials[f.Trials[0]].Pair
		if rail := r.nics[p.A].Rail; r.planned[rail] < min(r.quietPairs(rail), mostRepeats) && (len(f.Trials) > 1 || relieved[rail] < mostRepeats) {
			r.add(p)
		}
	}
}

func (t Trial) slowerGbps() float64 { return min(t.Streams[0].Gbps, t.Streams[1].Gbps) }

// countRelieved counts, by rail, the quiet trials that a pair has passed after it was slow or lossy in a crowded round.
func (a *assessment) countRelieved() []int {
	counts := make([]int, len(a.rails))
	for id, t := range a.trials {
		if a.quiet[id] && a.outcomes[id] == Good {
			if first := a.meetings(t.Pair)[0]; !a.quiet[first] && mayBeCongestion(a.outcomes[first]) {
				counts[a.nics[t.A].Rail]++
			}
		}
	}
	return counts
}

// isChance is for a pair of NICs that have both passed. One poor sample says nothing of them, nor do crowded rounds.
func (c *Check) isChance(f Fault) bool {
	return len(f.NICs) == 0 && mayBeCongestion(f.Outcome) &&
		(len(f.Trials) == 1 || !slices.ContainsFunc(f.Trials, func(trial int) bool { return c.quiet[trial] }))
}
