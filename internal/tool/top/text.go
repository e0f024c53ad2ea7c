package top

import (
	"fmt"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/verdict"
)

// Text is the whole report.
func (r Report) Text() string { return AsText(r.Screen(Size{})) }

// Screen is as much of the report as fits.
func (r Report) Screen(size Size) []string {
	if len(r.Snapshots) == 0 {
		return fit([]section{{lines: wrap("No process that uses weft was found. weft top sees those in its own network namespace, "+
			"and unless it runs as root, only those of its own user.", size.Width)}}, size)
	}
	linkWorth, lateWorth := 2, 3
	if r.Slow.Link != nil {
		linkWorth = 10
	}
	if r.Slow.Rank != nil {
		lateWorth = 11
	}
	return fit([]section{
		{lines: append(r.summary(size), r.slowFindings(size.Width)...)},
		{lines: r.perJob(func(j *job) table { return callTable(j.members(), r.minWait) }), worth: 9},
		{lines: r.perJob(r.waitTable), worth: 4},
		{lines: r.perJob(r.processTable), worth: 6},
		{lines: r.perJob((*job).latenessTable), worth: lateWorth},
		{lines: r.railTable(), worth: 7},
		{lines: r.perJob((*job).linkTable), worth: linkWorth},
		{lines: r.perJob((*job).peerTable), worth: 1},
		{lines: r.notices(), worth: 5},
	}, size)
}

// summary leads with the verdicts. On a screen they get up to half of it.
func (r Report) summary(size Size) []string {
	lines := wrap(r.title(), size.Width)
	if len(r.Notes) > 0 {
		lines = append(lines, wrap(firstAndCount(r.Notes), size.Width)...)
	}
	if len(r.Blockers) == 0 {
		what := "request"
		if r.showsCalls {
			what = "call or request"
		}
		return append(lines, wrap(fmt.Sprintf("No %s has waited %v or longer.", what, r.minWait), size.Width)...)
	}
	for i, v := range r.Blockers {
		more := wrap(r.ofJob(v.Job, v.Summary), size.Width)
		if len(v.Chain) > 2 {
			more = append(more, wrap("  "+chain(v.Chain), size.Width)...)
		}
		if i > 0 && size.Height > 0 && len(lines)+len(more) >= size.Height/2 {
			return append(lines, fmt.Sprintf("(%s; --all prints all)", verdict.Counted(len(r.Blockers)-i, "more finding", "more findings")))
		}
		lines = append(lines, more...)
	}
	return lines
}

func (r Report) ofJob(name, sentence string) string {
	if len(r.jobs) == 1 {
		return sentence
	}
	return fmt.Sprintf("Job %s: %s", name, sentence)
}

func (r Report) title() string {
	// Snapshots further apart than this may show waits that were never there together.
	const together = 10 * time.Second
	hosts, processes := map[string]bool{}, map[string]bool{}
	for _, s := range r.Snapshots {
		hosts[s.Process.Host], processes[s.Process.ID] = true, true
	}
	byTime := func(a, b monitor.Snapshot) int { return a.Time.Compare(b.Time) }
	first, last := slices.MinFunc(r.Snapshots, byTime).Time, slices.MaxFunc(r.Snapshots, byTime).Time
	title := fmt.Sprintf("weft top at %s: %s on %s", clock(last), verdict.Counted(len(processes), "process", "processes"), verdict.Counted(len(hosts), "host", "hosts"))
	switch {
	case len(r.jobs) > 1:
		title += fmt.Sprintf(", in %d jobs (--id picks one)", len(r.jobs))
	case r.jobs[0].named:
		title += ", job " + r.jobs[0].name
	}
	if spread := last.Sub(first); spread > together {
		title += fmt.Sprintf(", in snapshots up to %s apart by the hosts' clocks", age(spread.Seconds()))
	}
	return title
}
