package judge

// A failed trial has two ends. It counts against one of them only if the other has passed with someone else.

import (
	"slices"
)

// Verdict is what the trials so far show.
type Verdict struct {
	// Trials has the outcome of each trial, and Norms what it was held against.
	Trials []Outcome
	Norms  []Norm
	// NICs has the outcome of each NIC. It is a fault only for those that Blamed and Between name.
	NICs []Outcome
	// Blamed has the faults of one NIC, and Between those of a pair, which no blamed NIC explains.
	Blamed, Between []Fault
	Shortfalls      []Shortfall
}

// Fault is something wrong with a NIC, or between two.
type Fault struct {
	Outcome Outcome
	// NICs has the blamed NIC. Of a pair, it has the ends that have passed with nobody.
	NICs []int
	// Trials are those that showed it.
	Trials []int
	// Across says that the pair is of different rails.
	Across bool
	// Hidden says that the trials were detours.
	Hidden bool
	// Proof is the trial that showed where a Miscabled NIC's cable leads.
	Proof int
}

// assessment is the state of one judgement.
type assessment struct {
	*Check
	outcomes     []Outcome
	norms        map[class]Norm
	good, unsure []int // by NIC, its trials with that outcome
	blamed       []bool
	faults       []Fault // of the blamed
}

func (c *Check) assess() *assessment {
	count := len(c.nics)
	a := &assessment{Check: c, norms: c.norms(), good: make([]int, count), unsure: make([]int, count), blamed: make([]bool, count)}
	for id, t := range c.trials {
		a.outcomes = append(a.outcomes, c.grade(t, a.norms[c.classOf(t.Pair)]))
		for _, nic := range []int{t.A, t.B} {
			if a.outcomes[id] == Good && a.bears(id, nic) {
				a.good[nic]++
			} else if a.outcomes[id] == Unsure && a.bears(id, nic) {
				a.unsure[nic]++
			}
		}
	}
	// The most suspect go first, as what they explain is no longer held against their partners.
	suspects, failures := []int{}, make([]int, count)
	for nic := range c.nics {
		if failures[nic] = len(a.caseAgainst(nic).trials); failures[nic] > 0 {
			suspects = append(suspects, nic)
		}
	}
	slices.SortStableFunc(suspects, func(x, y int) int { return failures[y] - failures[x] })
	for _, nic := range suspects {
		if against := a.caseAgainst(nic); against.reaches(toBlame) {
			a.blamed[nic] = true
			a.faults = append(a.faults, Fault{Outcome: against.outcome, NICs: []int{nic}, Trials: against.trials})
		}
	}
	slices.SortFunc(a.faults, func(x, y Fault) int { return x.NICs[0] - y.NICs[0] })
	return a
}

// bears reports whether a trial says something of a NIC. Rails may be apart by design.
func (a *assessment) bears(trial, nic int) bool {
	return !a.crosses(a.trials[trial].Pair) || !a.hasThirdHost(nic) && !isApart(a.outcomes[trial])
}

func isApart(o Outcome) bool { return o == Dead || o == Detour }

// passes counts the trials that clear a NIC of a fault.
func (a *assessment) passes(nic int, fault Outcome) int {
	if fault == Slow {
		return a.good[nic]
	}
	return a.good[nic] + a.unsure[nic]
}

// The failures that a NIC is blamed from, and at which it is no longer tried.
const toBlame, toConfirm = 2, 3

// charge is what speaks against a NIC, and for it.
type charge struct {
	// trials are its failures with partners that have passed with others.
	trials   []int
	partners int
	outcome  Outcome
	passes   int
	unsure   int
	// These count its trials in quiet rounds.
	quietFailures, quietPasses int
}

func (a *assessment) caseAgainst(nic int) (c charge) {
	var partners []int
	for _, id := range a.trialsOf[nic] {
		partner := a.trials[id].Other(nic)
		if o := a.outcomes[id]; o.IsFault() && a.bears(id, nic) && !a.blamed[partner] && a.passes(partner, o) > 0 {
			c.trials, partners = append(c.trials, id), append(partners, partner)
			if a.quiet[id] {
				c.quietFailures++
			}
		} else if a.quiet[id] && (o == Good || o == Unsure) && a.bears(id, nic) {
			c.quietPasses++
		}
	}
	slices.Sort(partners)
	c.partners, c.outcome = len(slices.Compact(partners)), a.commonest(c.trials)
	c.passes, c.unsure = a.passes(nic, c.outcome), a.unsure[nic]
	return c
}

// reaches holds a NIC that has passed to be slow or lossy only if quiet rounds have shown it.
func (c charge) reaches(failures int) bool {
	return c.outweighs(failures) && (c.passes == 0 || !mayBeCongestion(c.outcome) || c.quietFailures >= toConfirm)
}

// outweighs lets each pass count for two partners.
func (c charge) outweighs(failures int) bool {
	if c.passes == 0 {
		return len(c.trials) >= failures && len(c.trials) > c.unsure
	}
	return c.mayComeAndGo() && c.partners >= failures+2*c.passes
}

// mayComeAndGo is false for a fault that one pass disproves. The NIC then only lies at the edge of a broken part of the network.
func (c charge) mayComeAndGo() bool {
	return c.outcome == Slow || c.outcome == Lossy || c.outcome == Corrupt
}

// commonest returns the outcome of most trials. Wrong data counts before all, and loss before what it causes.
func (a *assessment) commonest(trials []int) (outcome Outcome) {
	counts := map[Outcome]int{}
	for _, id := range trials {
		counts[a.outcomes[id]]++
	}
	if counts[Corrupt] > 0 {
		return Corrupt
	}
	for _, o := range []Outcome{Lossy, Slow, Detour, LargeFail, Dead} {
		if counts[o] > counts[outcome] {
			outcome = o
		}
	}
	return outcome
}

// between returns the pairs that have failed for a reason that no blamed NIC explains, and have not passed.
func (a *assessment) between() (faults []Fault) {
	seen := map[Pair]bool{}
	for id, t := range a.trials {
		p := t.ordered()
		if !a.outcomes[id].IsFault() || a.blamed[t.A] || a.blamed[t.B] || seen[p] {
			continue
		}
		seen[p] = true
		f, passed := Fault{Across: a.crosses(p)}, false
		for _, meeting := range a.meetings(p) {
			if o := a.outcomes[meeting]; o.IsFault() {
				f.Trials = append(f.Trials, meeting)
			} else if o != Untried {
				passed = true
			}
		}
		if f.Outcome = a.commonest(f.Trials); passed && f.Outcome != Corrupt {
			continue
		}
		for _, nic := range []int{p.A, p.B} {
			if a.good[nic]+a.unsure[nic] == 0 && a.bears(id, nic) {
				f.NICs = append(f.NICs, nic)
			}
		}
		faults = append(faults, f)
	}
	return faults
}

func (c *Check) meetings(p Pair) (trials []int) {
	for _, id := range c.trialsOf[p.A] {
		if c.trials[id].Other(p.A) == p.B {
			trials = append(trials, id)
		}
	}
	return trials
}

// Verdict judges the trials so far.
func (c *Check) Verdict() Verdict {
	a := c.assess()
	v := Verdict{Trials: slices.Clone(a.outcomes), Blamed: a.faults, Shortfalls: c.shortfalls(a.norms)}
	for id, t := range c.trials {
		if v.Norms = append(v.Norms, a.norms[c.classOf(t.Pair)]); v.Trials[id] == Good && !v.Norms[id].isProof() {
			v.Trials[id] = Unsure
		}
	}
	v.Between = slices.DeleteFunc(a.between(), c.isChance)
	for nic := range c.nics {
		v.NICs = append(v.NICs, a.standing(nic, v.Trials))
	}
	miscabled, unheard := a.miscabled(), a.unheard()
	for _, faults := range [][]Fault{v.Between, v.Blamed} {
		for i := range faults {
			f := &faults[i]
			// Heavy loss keeps some trials from connecting, but a dead link would let none count it.
			if f.Outcome == Dead && slices.ContainsFunc(f.Trials, func(trial int) bool { return a.outcomes[trial] == Lossy }) {
				f.Outcome = Lossy
			}
			for _, nic := range f.NICs {
				if proof, found := miscabled[nic]; found && isApart(f.Outcome) {
					f.Outcome, f.Proof = Miscabled, proof
				}
			}
			a.uncover(f, unheard)
			for _, nic := range f.NICs {
				v.NICs[nic] = f.Outcome
			}
		}
	}
	return v
}

func (a *assessment) standing(nic int, outcomes []Outcome) Outcome {
	switch {
	case slices.ContainsFunc(a.trialsOf[nic], func(trial int) bool { return outcomes[trial] == Good && a.bears(trial, nic) }):
		return Good
	case a.good[nic]+a.unsure[nic] > 0:
		return Unsure
	}
	return Untried
}

// miscabled finds the NICs whose packets arrive on another rail, each with the trial that shows it.
// It matters only for a NIC that does not reach its own.
func (a *assessment) miscabled() map[int]int {
	proofs := map[int]int{}
	for id, t := range a.trials {
		passedAcross := a.crosses(t.Pair) && a.nics[t.A].RDMA && (a.outcomes[id] == Good || a.outcomes[id] == Unsure)
		for _, nic := range []int{t.A, t.B} {
			// Where the rails share a switch, a dead partner is enough for a broadcast to be heard only on its other NICs.
			strays := t.Trace && t.From(nic).ArrivedAt != "" && (a.blamed[nic] || t.To(nic).ArrivedAt != "" && !a.isFiltered(t))
			if _, found := proofs[nic]; strays || passedAcross && !found {
				proofs[nic] = id
			}
		}
	}
	return proofs
}
