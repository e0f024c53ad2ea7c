package share

import "time"

// leastBytes tells a piece from a probe.
const leastBytes = 1 << 10

// tally sums one route's readings.
type tally struct {
	bytes, packets, retransmits, awaited int
	// busy sums over the comms. span is the time on the wall, and longest its part in the present period.
	busy, span, longest time.Duration
	delays              float64 // in seconds, each weighted by its bytes
}

func (t *tally) addReading(r Reading) {
	t.bytes, t.packets, t.retransmits = t.bytes+r.Bytes, t.packets+r.Packets, t.retransmits+r.Retransmits
	t.busy, t.longest = t.busy+r.Busy, max(t.longest, r.Busy)
	if t.delays += r.Delay.Seconds() * float64(r.Bytes); r.Awaited {
		t.awaited++
	}
}

func (t *tally) endPeriod() { t.span, t.longest = t.span+t.longest, 0 }

// addRound keeps what a Finding needs.
func (t *tally) addRound(round *tally) {
	t.bytes, t.span = t.bytes+round.bytes, t.span+round.span
	t.packets, t.retransmits = t.packets+round.packets, t.retransmits+round.retransmits
}

func (t *tally) delivered() bool { return t.bytes >= leastBytes }

func (t *tally) isStuck() bool { return t.awaited > 0 && !t.delivered() }

// rate is what one comm got, in bytes a second, and wallRate what all got together.
func (t *tally) rate() float64     { return float64(t.bytes) / max(t.busy, tick).Seconds() }
func (t *tally) wallRate() float64 { return float64(t.bytes) / max(t.span, tick).Seconds() }

func (t *tally) delay() time.Duration { return scale(time.Second, t.delays/float64(t.bytes)) }

// lossBeyond returns the fraction of packets that were sent again. It is zero if they were
// few, or if the other route fared about as badly, as under a congestion that both meet.
func (t *tally) lossBeyond(other *tally) float64 {
	const few, farMore = 4, 8
	loss := func(t *tally) float64 { return float64(t.retransmits) / float64(max(t.packets, 1)) }
	if t.retransmits < few || loss(t) < farMore*loss(other) {
		return 0
	}
	return loss(t)
}
