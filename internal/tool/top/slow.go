package top

import (
	"fmt"

	"weft/internal/log"
	"weft/internal/tool/slow"
)

// mostCompared bounds the tables of links and of ranks, whose worst rows come first.
const mostCompared = 8

func (r Report) slowFindings(width int) (lines []string) {
	for _, summary := range r.Slow.Summaries() {
		lines = append(lines, wrap(summary, width)...)
	}
	return lines
}

func (r Report) linkTable() []string {
	return worstRows("LINK\tBUSY\tRATE WHILE BUSY\tRETRANSMITS", r.Slow.Links, func(l slow.Link) string {
		busy, rate := "-", "-"
		if l.Rate > 0 {
			busy, rate = fmt.Sprintf("%.0f%%", 100*l.Busy), log.BitRate(l.Rate)
		}
		return fmt.Sprintf("%v -> %v\t%s\t%s\t%.1f%%", l.From, l.To, busy, rate, 100*l.Loss)
	})
}

func (r Report) latenessTable() []string {
	return worstRows("PROCESS\tCOMMUNICATOR\tLATE\tAWAITED\tCAME LAST", r.Slow.Ranks, func(l slow.Lateness) string {
		return fmt.Sprintf("%s\t%.6s\t%s\t%s\t%d of %d", brief(l.Process), l.Communicator, slow.Span(l.Late), slow.Span(l.Awaited), l.Last, l.Samples)
	})
}

func worstRows[T any](heading string, all []T, row func(T) string) []string {
	var rows []string
	for _, one := range all[:min(len(all), mostCompared)] {
		rows = append(rows, row(one))
	}
	return table(heading, rows)
}
