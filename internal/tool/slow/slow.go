// Package slow names the link and the rank that slow a job down, if they stand out from their peers.
// It needs one frame of snapshots, as each holds its own recent history. It has no clock and no I/O.
package slow

import (
	"cmp"
	"slices"

	"weft/internal/monitor"
)

// Report compares the links and the ranks of one frame.
type Report struct {
	// Link and Rank are nil unless one stands out.
	Link *LinkFinding `json:"link,omitempty"`
	Rank *RankFinding `json:"rank,omitempty"`
	// Links has the busiest first, and Ranks the latest. A rank is there once for each of its communicators.
	Links []Link     `json:"-"`
	Ranks []Lateness `json:"-"`
}

// Find compares the snapshots with each other.
func Find(snapshots []monitor.Snapshot) Report {
	network, groups := networkOf(snapshots), groupsOf(snapshots)
	report := Report{Link: network.slowest(), Links: network.list(), Ranks: latenessOf(groups)}
	report.Rank = slowestRank(groups, report.Link)
	return report
}

// IsZero leaves a report with no finding out of JSON.
func (r Report) IsZero() bool { return r.Link == nil && r.Rank == nil }

// Summaries has a sentence or two for each finding.
func (r Report) Summaries() (lines []string) {
	if r.Link != nil {
		lines = append(lines, r.Link.Summary)
	}
	if r.Rank != nil {
		lines = append(lines, r.Rank.Summary)
	}
	return lines
}

// quantile takes sorted values, and interpolates. It is zero if there are none.
func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	place := q * float64(len(sorted)-1)
	below := int(place)
	return sorted[below] + (place-float64(below))*(sorted[min(below+1, len(sorted)-1)]-sorted[below])
}

func sortedBy[T any](items []T, value func(T) float64) []float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	slices.Sort(values)
	return values
}

func median[T any](items []T, value func(T) float64) float64 {
	return quantile(sortedBy(items, value), 0.5)
}

func by[T any](value func(T) float64) func(a, b T) int {
	return func(a, b T) int { return cmp.Compare(value(a), value(b)) }
}

func where[T any](items []T, is func(T) bool) (found []T) {
	for _, item := range items {
		if is(item) {
			found = append(found, item)
		}
	}
	return found
}
