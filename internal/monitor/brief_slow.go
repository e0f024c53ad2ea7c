package monitor

// What a brief snapshot keeps for the comparison of ranks and of links.

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
)

const (
	// briefSamples are kept for each of briefTimed communicators.
	briefSamples, briefTimed = 24, 3
	// briefLinks are kept in each direction. A ring and NCCL's two trees have five at most.
	briefLinks = 5
)

// fewSamples keeps the latest that show arrivals, in the communicators that have the most. It changes the records.
func fewSamples(records []Communicator) {
	var timed []*Communicator
	for i := range records {
		c := &records[i]
		c.Samples = slices.DeleteFunc(slices.Clone(c.Samples), func(s Sample) bool { return s.Rooted || c.Closed })
		c.Samples = c.Samples[max(len(c.Samples)-briefSamples, 0):]
		for i := range c.Samples {
			shortenDigits(&c.Samples[i].Seconds, &c.Samples[i].Age)
		}
		timed = append(timed, c)
	}
	slices.SortStableFunc(timed, func(a, b *Communicator) int {
		return cmp.Or(cmp.Compare(len(b.Samples), len(a.Samples)), cmp.Compare(b.Sampled, a.Sampled))
	})
	for _, c := range timed[min(len(timed), briefTimed):] {
		c.Samples = nil
	}
}

// fewLinks keeps the recent figures of the links that carry the most. Among equals it prefers the hosts whose
// names follow this one's, so that in an all-to-all each NIC is seen by as many others.
func fewLinks(links []Link, host string) (kept []Link) {
	magnitude := func(l Link) int { return bits.Len64(cmp.Or(l.Recent.Bytes, l.Recent.Packets)) }
	most := map[bool]int{}
	for _, l := range links {
		most[l.Inbound] = max(most[l.Inbound], magnitude(l))
	}
	place := func(l Link) (place int) {
		if place = 2 * ((most[l.Inbound] - magnitude(l)) / 2); l.PeerHost < host {
			place++
		}
		return place
	}
	counts := map[bool]int{}
	for _, l := range slices.SortedStableFunc(slices.Values(links), func(a, b Link) int {
		return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a.PeerHost, b.PeerHost))
	}) {
		if l.Recent != (Carried{}) && l.PeerHost != host && counts[l.Inbound] < briefLinks {
			shortenDigits(&l.Recent.Busy, &l.RecentSeconds, &l.PeakRate)
			l.Total = Carried{}
			kept = append(kept, l)
			counts[l.Inbound]++
		}
	}
	return kept
}

func withoutTotals(rails []Rail) []Rail {
	rails = slices.Clone(rails)
	for i := range rails {
		rails[i].NIC = NIC{Recent: rails[i].NIC.Recent}
	}
	return rails
}

func shortenDigits(values ...*float64) {
	for _, value := range values {
		*value, _ = strconv.ParseFloat(strconv.FormatFloat(*value, 'g', 4, 64), 64) // it reads what it wrote
	}
}
