package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"weft/internal/monitor"
)

// Text is the whole report, for a pipe or a file.
func (r Report) Text() string { return strings.Join(join(r.sections(0)), "\n") + "\n" }

// Screen is as much of the report as fits. The longest tables give way first.
func (r Report) Screen(width, height int) []string {
	sections := r.sections(width)
	lines := join(sections)
	for most := height; len(lines) > height && most >= 3; most-- {
		for i := 1; i < len(sections); i++ {
			sections[i].most = most
		}
		lines = join(sections)
	}
	lines = lines[:min(len(lines), height)]
	for i, line := range lines {
		if runes := []rune(line); len(runes) > width {
			lines[i] = string(runes[:width])
		}
	}
	return lines
}

type section struct {
	lines []string
	most  int // lines shown; zero for all
}

func join(sections []section) (lines []string) {
	for _, s := range sections {
		if len(s.lines) > 0 && len(lines) > 0 {
			lines = append(lines, "")
		}
		if s.most == 0 || len(s.lines) <= s.most {
			lines = append(lines, s.lines...)
		} else {
			lines = append(append(lines, s.lines[:s.most-1]...), fmt.Sprintf("(%d more)", len(s.lines)-s.most+1))
		}
	}
	return lines
}

// sections wraps sentences at width, unless that is zero.
func (r Report) sections(width int) []section {
	if len(r.Snapshots) == 0 {
		return []section{{lines: wrap("No process that uses weft was found. weft top sees those in its own network namespace, "+
			"and unless it runs as root, only those of its own user.", width)}}
	}
	return []section{
		{lines: append(r.summary(width), r.slowFindings(width)...)}, {lines: r.waitTable()}, {lines: r.processTable()},
		{lines: r.latenessTable()}, {lines: r.railTable()}, {lines: r.linkTable()}, {lines: r.peerTable()}, {lines: r.notices()},
	}
}

func (r Report) summary(width int) []string {
	const mostOnScreen = 2
	lines := []string{r.title()}
	if len(r.Blockers) == 0 {
		return append(lines, fmt.Sprintf("No request has waited %v or longer.", r.minWait))
	}
	for i, f := range r.Blockers {
		if i == mostOnScreen && width > 0 {
			return append(lines, fmt.Sprintf("(%d more findings; --once prints all)", len(r.Blockers)-i))
		}
		lines = append(lines, wrap(f.Summary, width)...)
		if len(f.Chain) > 2 {
			lines = append(lines, wrap("  "+chain(f.Chain), width)...)
		}
	}
	return lines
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
	title := fmt.Sprintf("weft top at %s: %s on %s", clock(last), counted(len(processes), "process", "processes"), counted(len(hosts), "host", "hosts"))
	if spread := last.Sub(first); spread > together {
		title += fmt.Sprintf(", in snapshots up to %s apart", age(spread.Seconds()))
	}
	return title
}
