package slow

// In a ring, one slow link holds all others to its pace, so all move the same bytes.
// The others are then idle for part of the time. So links are compared by their rate while busy.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"weft/internal/log"
)

const (
	// leastLinks is the fewest among which one can stand out.
	leastLinks = 3
	// A link is slow below slowRate of its peers' rate, if that costs leastCost of the time.
	slowRate, leastCost = 0.65, 0.1
	// A link that often reaches goodPeak of that rate is sound. TCP slows down while a late
	// receiver catches up, as its acknowledgements then queue behind its own sends.
	goodPeak = 0.7
	// A link is lossy from leastLoss, if that is lossBeyond times its peers' and more than a few packets.
	leastLoss, lossBeyond = 0.005, 5
	leastRetransmits      = 10
	leastPackets          = 200
)

// LinkFinding is the link that stands out.
type LinkFinding struct {
	Link
	// At least one of these two is set.
	Slow  bool `json:"slow"`
	Lossy bool `json:"lossy"`
	// PeerRate and PeerLoss are typical of all the links.
	PeerRate float64 `json:"peerRate"`
	PeerLoss float64 `json:"peerLoss"`
	// NIC is the end at fault, or nil if the figures cannot tell.
	NIC     *End   `json:"nic,omitempty"`
	Summary string `json:"summary"`
}

// Health describes the finding for one NIC. It is empty for a NIC that is not suspected, and if f is nil.
func (f *LinkFinding) Health(end End) string {
	switch {
	case f == nil || f.NIC != nil && *f.NIC != end:
		return ""
	case f.NIC != nil:
		return f.adjective()
	case end == f.From:
		return fmt.Sprint(f.adjective(), " to ", f.To)
	case end == f.To:
		return fmt.Sprint(f.adjective(), " from ", f.From)
	}
	return ""
}

// adjective prefers the loss, which is the likelier cause of the two.
func (f *LinkFinding) adjective() string {
	if f.Lossy {
		return "lossy"
	}
	return "slow"
}

// typical is what a link is compared with. Its rates are zero if too few links were timed.
type typical struct {
	rate, sharedRate, loss float64
	knowsLoss              bool
}

func (n network) typical() (t typical) {
	if timed := where(n.links, func(l *link) bool { return l.Rate > 0 }); len(timed) >= leastLinks {
		t.rate, t.sharedRate = medianByLoad(timed, func(l *link) float64 { return l.Rate }), medianByLoad(timed, (*link).sharedRate)
	}
	counted := where(n.links, func(l *link) bool { return l.sent.Packets >= leastPackets })
	t.loss, t.knowsLoss = median(counted, func(l *link) float64 { return l.Loss }), len(counted) >= leastLinks
	return t
}

// medianByLoad gives little weight to links that carry little, as their rates are mostly those of buffers.
func medianByLoad(links []*link, value func(*link) float64) float64 {
	values := map[*link]float64{}
	var left float64
	for _, l := range links {
		values[l], left = value(l), left+l.load/2
	}
	sorted := slices.SortedStableFunc(slices.Values(links), by(func(l *link) float64 { return values[l] }))
	for _, l := range sorted {
		if left -= l.load; left <= 0 {
			return values[l]
		}
	}
	return 0
}

// cost is the fraction of the time that the link would save at the typical rate.
func (t typical) cost(l *link) float64 {
	if t.rate == 0 {
		return 0
	}
	return l.Busy * max(1-l.Rate/t.rate, 0)
}

func (t typical) isSlow(l *link) bool {
	return l.Rate < slowRate*t.rate && t.cost(l) >= leastCost && l.sharedRate() < slowRate*t.sharedRate && l.peakRate() < goodPeak*t.rate
}

func (t typical) isLossy(l *link) bool {
	return t.knowsLoss && l.sent.Packets >= leastPackets && l.sent.Retransmits >= leastRetransmits && l.Loss >= max(leastLoss, lossBeyond*t.loss)
}

func (t typical) isSuspect(l *link) bool { return t.isSlow(l) || t.isLossy(l) }

func (n network) slowest() *LinkFinding {
	t := n.typical()
	suspects := where(n.links, t.isSuspect)
	if len(suspects) == 0 {
		return nil
	}
	// Losses in one direction also delay the acknowledgements of the other, so a lossy link comes first.
	worst := slices.MaxFunc(suspects, by(func(l *link) float64 {
		if t.isLossy(l) {
			return 1 + l.Loss
		}
		return t.cost(l)
	}))
	culprit := t.blame(worst)
	others := where(suspects, func(l *link) bool { return l != worst && l.from != culprit && l.to != culprit })
	if 4*len(others) >= len(n.links) {
		return nil // so many that the job or the fabric is made that way
	}
	f := &LinkFinding{Link: worst.Link, Slow: t.isSlow(worst), Lossy: t.isLossy(worst), PeerRate: t.rate, PeerLoss: t.loss}
	if culprit != nil {
		f.NIC = &culprit.End
	}
	f.Summary = f.describe(worst, len(others))
	return f
}

// blame returns the end that the first telling sign points to, or nil.
func (t typical) blame(l *link) *nic {
	// A sign takes an end, the other end, and the first one's links in the same direction.
	for _, sign := range [...]func(end, other *nic, sharers []*link) bool{
		func(end, _ *nic, _ []*link) bool { return end.recent.TotalErrors() > 0 },
		func(end, other *nic, _ []*link) bool { return end.rating > 0 && end.rating < slowRate*other.rating },
		// It fares badly with another partner too.
		func(end, other *nic, _ []*link) bool {
			return slices.ContainsFunc(slices.Concat(end.out, end.in), func(m *link) bool { return m.from != other && m.to != other && t.isSuspect(m) })
		},
		// It has no partner with which it fares well.
		func(_, _ *nic, sharers []*link) bool {
			return !slices.ContainsFunc(sharers, func(m *link) bool { return t.clears(m, l) })
		},
	} {
		switch from, to := sign(l.from, l.to, l.from.out), sign(l.to, l.from, l.to.in); {
		case from && !to:
			return l.from
		case to && !from:
			return l.to
		}
	}
	return nil
}

// clears reports whether a link carries enough, and well enough, to clear the NIC that it shares with a suspect.
func (t typical) clears(l, suspect *link) bool {
	if t.isLossy(suspect) {
		return 2*l.sent.Packets >= suspect.sent.Packets && lossBeyond*l.Loss < suspect.Loss
	}
	return 2*l.load >= suspect.load && l.Rate >= slowRate*t.rate
}

func (f *LinkFinding) describe(l *link, others int) string {
	var facts []string
	if f.Lossy {
		facts = append(facts, fmt.Sprintf("sends %.1f%% of its packets again, beside %.1f%% on other links", 100*f.Loss, 100*f.PeerLoss))
	}
	if f.Slow {
		facts = append(facts, fmt.Sprintf("delivers %s while busy, beside %s on other links, and is busy %.0f%% of the time",
			log.BitRate(f.Rate), log.BitRate(f.PeerRate), 100*f.Busy))
	}
	text, ends := fmt.Sprintf("The link %v -> %v is %s: it", f.From, f.To, f.adjective()), "both ends"
	if f.NIC != nil {
		text, ends = fmt.Sprintf("%v is %s: the link %v -> %v", f.NIC, f.adjective(), f.From, f.To), f.NIC.String()
	}
	text += " " + strings.Join(facts, ". It ") + "."
	for _, end := range [...]*nic{l.from, l.to} {
		if errors := end.recent.Errors; len(errors) > 0 {
			most := slices.MaxFunc(slices.Sorted(maps.Keys(errors)), func(a, b string) int { return cmp.Compare(errors[a], errors[b]) })
			text += fmt.Sprintf(" On %v, %s has risen by %d.", end.End, most, errors[most])
		}
	}
	if others > 0 {
		text += fmt.Sprintf(" Other links that stand out: %d.", others)
	}
	return text + " Check the cable and the switch port at " + ends + "."
}
