package share

// A route is called slow only after several rounds have shown it, the more the nearer
// it is to its due. Rounds in which it had little to do show nothing.

const (
	// proof is the evidence that makes a route slow, and doubt what a good round takes from that.
	proof, doubt = 40, 4
	// A route that loses this fraction of its packets counts as slow, however much it delivers.
	slightLoss, heavyLoss = 0.005, 0.015
	// slowBelow is a fraction of a route's due. A lack of cores can hold it lower for a second or
	// two, but unlike a bad link it does not keep it below starvedFrom.
	slowBelow, starvedFrom = 0.6, 0.35
	// A route is well from this fraction of its due, and has recovered after so many such rounds.
	// Each recovery doubles them, so that a route which comes and goes makes few lines.
	wellFrom, wellRounds, mostDoublings = 0.7, 8, 8
)

// speedWeights has the evidence in a round below each fraction of the due speed.
var speedWeights = [...]struct {
	below        float64
	clear, noisy int
}{{0.03, 14, 10}, {0.2, 10, 3}, {starvedFrom, 5, 1}, {slowBelow, 1, 0}}

func speedWeight(c comparison) int {
	for _, step := range speedWeights {
		switch {
		case c.health >= step.below:
		case c.noisy:
			return step.noisy
		default:
			return step.clear
		}
	}
	return 0
}

func lossWeight(loss float64) int {
	switch {
	case loss >= heavyLoss:
		return proof / 10
	case loss >= slightLoss:
		return 1
	}
	return 0
}

// Finding is the news that a route has become slow, or has recovered.
type Finding struct {
	// Route and Beside, which it is compared with, are places in the Judge's routes.
	Route, Beside int
	Slow          bool
	// OnlyLossy says that the route keeps up, though it loses packets.
	OnlyLossy bool
	// The rates are in bytes a second, while each had something to deliver.
	Rate, BesideRate     float64
	Packets, Retransmits int
}

type verdict struct {
	slow       bool
	recoveries int
	// evidence is for the opposite of slow, and the rest sums the rounds that gave it.
	evidence  int
	own, best tally
	// firm is the part of the evidence that stands if the route then gets past starvedFrom.
	firm int
}

// weigh takes a round of a route that had this limit.
func (v *verdict) weigh(c comparison, limit float64) (_ Finding, isNews bool) {
	weight := lossWeight(c.own.lossBeyond(c.best))
	firm := weight
	if c.lag > 0 || c.saturated {
		weight = max(weight, speedWeight(c))
	}
	if !c.noisy {
		firm = max(firm, min(weight, 1))
	}
	// A burst can pass quickly on a slow route, so the route must also have carried its part.
	well := weight == 0 && c.lag == 0 && c.health >= wellFrom && c.share >= c.due/2 && limit >= wellFrom*c.due
	if !v.slow && c.health >= starvedFrom && c.share >= c.due*starvedFrom/2 {
		v.evidence = min(v.evidence, v.firm)
	}
	switch ill := weight > 0; {
	case v.slow && ill, !v.slow && well && v.evidence <= doubt:
		v.forget()
		return Finding{}, false
	case !v.slow && well:
		v.evidence -= doubt
		v.firm = v.evidence
		return Finding{}, false
	case ill:
		v.evidence, v.firm = v.evidence+weight, v.firm+firm
	case well:
		v.evidence++
	default:
		return Finding{}, false
	}
	v.own.addRound(c.own)
	if v.best.addRound(c.best); v.evidence < v.needed() {
		return Finding{}, false
	}
	finding := Finding{Slow: !v.slow, Rate: v.own.wallRate(), BesideRate: v.best.wallRate(), Packets: v.own.packets, Retransmits: v.own.retransmits}
	finding.OnlyLossy = finding.Slow && finding.Retransmits > 0 && finding.Rate >= slowBelow*c.due*finding.BesideRate
	if v.slow = finding.Slow; !v.slow {
		v.recoveries++
	}
	v.forget()
	return finding, true
}

func (v *verdict) needed() int {
	if v.slow {
		return wellRounds << min(v.recoveries, mostDoublings)
	}
	return proof
}

func (v *verdict) forget() { *v = verdict{slow: v.slow, recoveries: v.recoveries} }
