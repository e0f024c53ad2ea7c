package top

import (
	"fmt"

	"weft/internal/log"
	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/internal/verdict"
)

// mostCompared bounds the tables of links and of ranks, whose worst rows come first.
const mostCompared = 8

func (r Report) slowFindings(width int) (lines []string) {
	for _, j := range r.jobs {
		for _, summary := range j.slow.Summaries() {
			lines = append(lines, wrap(r.ofJob(j.name, summary), width)...)
		}
	}
	return lines
}

func (j *job) linkTable() table {
	return worstRows("LINK\tBUSY\tRATE WHILE BUSY\tRETRANSMITS", j.slow.Links, func(l slow.Link) string {
		busy, rate := "-", "-"
		if l.Rate > 0 {
			busy, rate = fmt.Sprintf("%.0f%%", 100*l.Busy), log.BitRate(l.Rate)
		}
		return fmt.Sprintf("%v -> %v\t%s\t%s\t%.1f%%", l.From, l.To, busy, rate, 100*l.Loss)
	})
}

func (j *job) latenessTable() table {
	return worstRows("PROCESS\tCOMMUNICATOR\tLATE\tAWAITED\tCAME LAST", j.slow.Ranks, func(l slow.Lateness) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s\t%d of %d", brief(l.Process), verdict.ShortID(l.Communicator), monitor.Span(l.Late), monitor.Span(l.Awaited), l.Last, l.Samples)
	})
}

func worstRows[T any](heading string, all []T, row func(T) string) table {
	t := table{heading: heading}
	for _, one := range all[:min(len(all), mostCompared)] {
		t.add(0, "%s", row(one))
	}
	return t
}
