package share

// A route is called slow only after several rounds have shown it, the more the nearer
// it is to its due. Rounds in which it had little to do show nothing.

const (
	// proof is the evidence that makes a route slow, and doubt what a good round takes from that.
	proof, doubt = 40, 4
	// A route that loses this fraction of its packets counts as slow, however much it delivers.
	slightLoss, heavyLoss = 0.005, 0.015
	// A route is well from this fraction of its due, and has recovered after so many such rounds.
	// Each recovery doubles them, so that a route which comes and goes makes few lines.
	wellFrom, wellRounds, mostDoublings = 0.7, 8, 8
)

// speedWeight is the evidence in a round at this fraction of the due speed.
func speedWeight(fraction float64) int {
	switch {
	case fraction < 0.03:
		return proof/3 + 1
	case fraction < 0.2:
		return proof / 4
	case fraction < 0.35:
		return proof / 8
	case fraction < 0.6:
		return 1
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
}

// weigh takes a round of a route that should have this fraction of the fastest one's speed.
func (v *verdict) weigh(c comparison, due, limit float64) (_ Finding, isNews bool) {
	// A burst can pass quickly on a slow route, so the route must also have carried its part.
	fraction := c.own.wallRate() / c.best.wallRate() / due
	well := c.lag == 0 && fraction >= wellFrom && c.share >= due/2 && limit >= wellFrom*due
	weight := lossWeight(c.own.lossBeyond(c.best))
	if c.lag > 0 || c.saturated {
		weight = max(weight, speedWeight(fraction))
	}
	ill := weight > 0
	well = well && !ill
	switch {
	case v.slow && ill, !v.slow && well && v.evidence <= doubt:
		v.forget()
		return Finding{}, false
	case !v.slow && well:
		v.evidence -= doubt
		return Finding{}, false
	case ill:
		v.evidence += weight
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
	finding.OnlyLossy = finding.Slow && finding.Retransmits > 0 && speedWeight(finding.Rate/finding.BesideRate/due) == 0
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

func (v *verdict) forget() { v.evidence, v.own, v.best = 0, tally{}, tally{} }
