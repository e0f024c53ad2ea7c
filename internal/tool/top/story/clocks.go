package story

import (
	"maps"
	"slices"
	"time"
)

// verdictSpread is how far apart two hosts may hear of one verdict.
const verdictSpread = 5 * time.Second

// clockErrors finds the hosts whose clocks are ahead of most, by moments that all hosts share:
// a verdict while they are in one collective, or else the start. It leaves out the hosts whose error these cannot show.
func clockErrors(histories []*history) map[string]time.Duration {
	starts, verdicts := map[string]time.Time{}, map[string]map[string]time.Time{}
	for _, h := range histories {
		if _, known := starts[h.Host]; !known && h.knowsStart {
			starts[h.Host] = h.started
		}
		for collective, at := range h.atVerdicts {
			if verdicts[collective] == nil {
				verdicts[collective] = map[string]time.Time{}
			}
			verdicts[collective][h.Host] = at
		}
	}
	ahead := aheadOfMost(starts, startSpread)
	var widest map[string]time.Time
	for _, collective := range slices.Sorted(maps.Keys(verdicts)) {
		if len(verdicts[collective]) > max(len(widest), 1) {
			widest = verdicts[collective]
		}
	}
	for host := range widest {
		delete(ahead, host)
	}
	maps.Copy(ahead, aheadOfMost(widest, verdictSpread))
	return ahead
}

func aheadOfMost(times map[string]time.Time, spread time.Duration) map[string]time.Duration {
	ahead, sorted := map[string]time.Duration{}, slices.SortedFunc(maps.Values(times), time.Time.Compare)
	for host, at := range times {
		if by := at.Sub(sorted[len(sorted)/2]); by.Abs() > spread {
			ahead[host] = by
		}
	}
	return ahead
}
