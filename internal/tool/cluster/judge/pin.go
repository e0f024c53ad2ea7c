package judge

// The rounds after the screening. A suspect meets witnesses, which are NICs of its rail that have passed, until it is
// cleared or its fault is confirmed. Suspects for which there is no witness meet each other, to find some.

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

const (
	// The rounds are limited to a few, and a few more for each rail, as one host may be at fault on all.
	basePinRounds, pinRoundsPerRail = 12, 3

	// These limit a NIC's trials: with witnesses, with other suspects, and while a host is short of CPU.
	mostHearings, mostGuesses, mostUnsure = 9, 6, 3
	// mostTraces bounds the broadcasts where a whole rail is dead.
	mostTraces = 64
	// mostSwapped is the number of a host's dead NICs up to which each is tried on the others' rails.
	mostSwapped = 3
)

// round is a round that is being planned.
type round struct {
	*assessment
	pairs   []Pair
	busy    map[int]bool // by host
	planned []int        // by rail, the pairs
}

// Next returns the next round after the screening. It is empty when the check is over.
func (c *Check) Next() []Pair {
	r := round{assessment: c.assess(), busy: map[int]bool{}, planned: make([]int, len(c.rails))}
	left := basePinRounds + pinRoundsPerRail*len(c.rails) - c.pinRounds
	// Quiet rounds go on for longer while they clear NICs that would otherwise be blamed.
	if c.traceRounds == 0 && (left > 0 || left > -nicsPerQuietPair && r.latestRoundHadAPass()) {
		suspects, doubted := r.suspects()
		if left > 0 {
			r.meetWitnesses(suspects)
			r.meetEachOther(suspects)
			r.repeatPairs()
		} else {
			doubted = slices.DeleteFunc(doubted, func(s suspect) bool { return s.passes > 0 })
		}
		r.meetQuietly(doubted)
		if len(r.pairs) > 0 {
			c.pinRounds++
			return c.begin(r.pairs)
		}
	}
	if c.traceRounds < mostSwapped*len(c.rails) {
		c.traceRounds++
		r.traceCables()
	}
	return c.begin(r.pairs)
}

func (r *round) isFree(nic int) bool { return !r.withdrawn[nic] && !r.busy[r.nics[nic].Host] }

func (r *round) add(p Pair) bool {
	if !r.isFree(p.A) || !r.isFree(p.B) {
		return false
	}
	r.busy[r.nics[p.A].Host], r.busy[r.nics[p.B].Host] = true, true
	r.pairs = append(r.pairs, p.ordered())
	r.planned[r.nics[p.ordered().A].Rail]++
	return true
}

type suspect struct {
	nic int
	charge
}

// suspects lists the NICs that need another trial. Those that only lacked CPU come last, and the least tried first.
// Those that need a quiet one are listed apart.
func (r *round) suspects() (all, doubted []suspect) {
	for nic := range r.nics {
		c := r.caseAgainst(nic)
		isOpen := c.mayComeAndGo() && c.partners >= c.passes && !c.isCongestion() || r.good[nic] == 0 && c.unsure < mostUnsure
		if c.needsQuiet() {
			doubted = append(doubted, suspect{nic, c})
		} else if isOpen && !r.withdrawn[nic] && !c.reaches(toConfirm) && len(c.trials)+c.passes < mostHearings {
			all = append(all, suspect{nic, c})
		}
	}
	slices.SortStableFunc(all, func(x, y suspect) int { return cmp.Or(x.unsure-y.unsure, len(x.trials)-len(y.trials)) })
	return all, doubted
}

func (r *round) witnesses(rail int) []int {
	return slices.DeleteFunc(slices.Clone(r.rails[rail]), func(nic int) bool { return r.good[nic] == 0 || r.blamed[nic] || !r.isFree(nic) })
}

func (r *round) meetWitnesses(suspects []suspect) {
	witnesses := make([][]int, len(r.rails))
	for rail := range r.rails {
		witnesses[rail] = r.witnesses(rail)
	}
	for _, s := range suspects {
		if !r.isFree(s.nic) {
			continue
		}
		free := &witnesses[r.nics[s.nic].Rail]
		// To meet a witness again says nothing new of a NIC that has passed with another.
		if witness, met := r.nearest(*free, s.nic); witness >= 0 && (met == 0 || r.good[s.nic] == 0) {
			r.add(Pair{A: s.nic, B: witness})
			*free = slices.DeleteFunc(*free, func(nic int) bool { return !r.isFree(nic) })
		}
	}
}

// nearest returns the free candidate that a NIC has met least often, or -1. Among those it takes the nearest host,
// which is the likeliest to share a switch.
func (r *round) nearest(candidates []int, nic int) (best, met int) {
	best = -1
	at, _ := slices.BinarySearch(candidates, nic)
	for step := range 2 * len(candidates) {
		i := at - 1 - step/2
		if step%2 == 1 {
			i = at + step/2
		}
		if i < 0 || i >= len(candidates) || candidates[i] == nic || !r.isFree(candidates[i]) {
			continue
		}
		if times := len(r.meetings(Pair{A: nic, B: candidates[i]})); best < 0 || times < met {
			if best, met = candidates[i], times; met == 0 {
				break
			}
		}
	}
	return best, met
}

func (r *round) meetEachOther(suspects []suspect) {
	var waiting []int
	for _, s := range suspects {
		if r.good[s.nic] == 0 && len(s.trials) == 0 && (len(r.trialsOf[s.nic]) < mostGuesses || !r.hasThirdHost(s.nic)) {
			waiting = append(waiting, s.nic)
		}
	}
	shuffle(waiting, r.pinRounds)
	// New pairs go before repeats.
	for met := range toConfirm {
		for i, a := range waiting {
			for _, b := range waiting[i+1:] {
				if !r.isFree(a) {
					break
				}
				if p := (Pair{A: a, B: b}); !r.crosses(p) && r.isFree(b) && len(r.meetings(p)) == met && r.mayRepeat(p) {
					r.add(p)
				}
			}
		}
	}
}

func shuffle[T int | suspect](items []T, seed int) {
	rand.New(rand.NewPCG(uint64(seed), 0)).Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// mayRepeat is false at once for rails that are apart, as they may be so by design.
func (r *round) mayRepeat(p Pair) bool {
	meetings := r.meetings(p)
	return len(meetings) < toConfirm && (!r.crosses(p) || !isApart(r.commonest(meetings)))
}

// repeatPairs confirms the failures between NICs that have passed with others.
func (r *round) repeatPairs() {
	var doubted []Fault
	for _, f := range r.between() {
		switch p := r.trials[f.Trials[0]].Pair; {
		case len(f.NICs) > 0 && r.hasThirdHost(p.A) || !r.mayRepeat(p):
		case mayBeCongestion(f.Outcome):
			doubted = append(doubted, f)
		default:
			r.add(p)
		}
	}
	r.repeatQuietly(doubted)
}

// traceCables looks for the rail that an unreachable NIC is cabled to.
func (r *round) traceCables() {
	traced := map[Pair]bool{}
	for _, t := range r.trials {
		if t.Trace {
			traced[t.Pair] = true
		}
	}
	for _, f := range slices.Concat(r.faults, r.between()) {
		p := r.trials[f.Trials[len(f.Trials)-1]].ordered()
		if p.Trace = true; isApart(f.Outcome) && len(f.NICs) > 0 && !f.Across && !traced[p] && len(traced) < mostTraces && r.add(p) {
			traced[p] = true
		}
	}
	// InfiniBand has no broadcast without IP, but its NICs connect to whatever they are cabled to.
	dead := map[int][]int{}
	for _, f := range r.faults {
		if nic := r.nics[f.NICs[0]]; nic.RDMA && f.Outcome == Dead {
			dead[nic.Host] = append(dead[nic.Host], f.NICs[0])
		}
	}
	proofs := r.miscabled()
	for _, f := range r.faults {
		nic := f.NICs[0]
		if _, isKnown := proofs[nic]; isKnown || !slices.Contains(dead[r.nics[nic].Host], nic) || len(dead[r.nics[nic].Host]) > mostSwapped {
			continue
		}
		for _, sibling := range dead[r.nics[nic].Host] {
			rail := r.nics[sibling].Rail
			isOnRail := func(trial int) bool { return r.nics[r.trials[trial].Other(nic)].Rail == rail }
			if witness, _ := r.nearest(r.witnesses(rail), nic); witness >= 0 && !slices.ContainsFunc(r.trialsOf[nic], isOnRail) {
				r.add(Pair{A: nic, B: witness})
			}
		}
	}
}
