package top

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"weft/internal/log"
	"weft/internal/monitor"
	"weft/internal/tool/top/story"
	"weft/internal/verdict"
	"weft/internal/wire"
)

// StoryScreen is as much of a story as fits. others are the runs that were not told.
func StoryScreen(s story.Story, others []story.Run, size Size) []string {
	title := fmt.Sprintf("Job %s%s: %s on %s logged events, %s.", s.Name, ofUser(s.UID),
		verdict.Counted(s.Processes, "process", "processes"), verdict.Counted(s.Hosts, "host", "hosts"), period(s.Run))
	if len(others) > 0 {
		title += fmt.Sprintf(" %s here: --list shows all, and --id %s picks the next.", verdict.Counted(len(others), "other job is", "other jobs are"), shellWord(others[0].Name))
	}
	cause, rest := []string{"No error and no lasting wait was logged."}, "EVENTS"
	if c := s.Cause; c != nil {
		cause, rest = append([]string{"FIRST CAUSE"}, wrapUpTo(incident(c), size.Width, size.Height/3)...), "OTHER EVENTS"
	} else if mayHaveStalled(s.Others) {
		cause = wrap("No error was logged. A transfer stood still, and the log does not show whether it went on.", size.Width)
	}
	var members []member
	for _, e := range s.LastCalls {
		members = append(members, newMember(e.Process, e.Communicator))
	}
	return fit([]section{
		{lines: wrap(title, size.Width)},
		{lines: cause},
		{lines: incidentLines("WHAT FOLLOWED", s.Consequences, size), worth: 2},
		{lines: callTable(members, 0).lines(), worth: 3},
		{lines: incidentLines(rest, s.Others, size), worth: 1},
	}, size)
}

// mayHaveStalled goes by what else was logged, as no event ends a stall.
func mayHaveStalled(all []*story.Incident) bool {
	return slices.ContainsFunc(all, func(i *story.Incident) bool { return i.Kind == monitor.KindStall }) &&
		!slices.ContainsFunc(all, func(i *story.Incident) bool { return i.Ended })
}

// wrapUpTo cuts a text to about so many lines, unless the width is zero.
func wrapUpTo(text string, width, lines int) []string {
	if width > 0 {
		text = log.Excerpt(text, max(width*lines*7/8, 10))
	}
	return wrap(text, width)
}

func incidentLines(heading string, incidents []*story.Incident, size Size) []string {
	if len(incidents) == 0 {
		return nil
	}
	lines := []string{heading}
	for _, i := range incidents {
		lines = append(lines, wrapUpTo(incident(i), size.Width, max(size.Height/12, 2))...)
	}
	return lines
}

func incident(i *story.Incident) string {
	kind := i.Kind
	if i.Ended {
		kind += " that passed"
	}
	processes := slices.Compact(slices.SortedFunc(slices.Values(i.Processes), wire.Process.Compare))
	if i.Events > len(processes) {
		kind += fmt.Sprintf(", %d times", i.Events)
	}
	switch {
	case i.Kind == story.KindLost && len(processes) == 1:
		return clock(i.Time) + " " + i.Message
	case i.Kind == story.KindLost:
		return fmt.Sprintf("%s %s dropped their connections and logged no error here, first %v.", clock(i.Time), who(processes), i.Processes[0])
	case i.Kind == monitor.KindVerdict: // the rank that logged it is not the culprit
		return fmt.Sprintf("%s %s: %s", clock(i.Time), kind, i.Message)
	}
	return fmt.Sprintf("%s %s, %s: %s", clock(i.Time), who(processes), kind, i.Message)
}

func who(processes []wire.Process) string {
	if len(processes) == 1 {
		return processes[0].String()
	}
	var ranks []int
	var hosts []string
	for _, p := range processes {
		if rank, err := strconv.Atoi(p.Rank); err == nil {
			ranks = append(ranks, rank)
		}
		hosts = append(hosts, p.Host)
	}
	if list := verdict.Ranges(ranks); len(ranks) == len(processes) && !strings.HasSuffix(list, "more") {
		return fmt.Sprintf("ranks %s on %s", list, hostCount(hosts))
	}
	return fmt.Sprintf("%d processes on %s", len(processes), hostCount(hosts))
}

func period(r story.Run) string {
	first, last := r.First.Local().Format(time.DateTime), r.Last.Local().Format(time.DateTime)
	if first == last {
		return "at " + first
	}
	return first + " to " + strings.TrimPrefix(last, first[:len(time.DateOnly)+1])
}

func ofUser(uid int) string {
	if uid == os.Geteuid() {
		return ""
	}
	return " of user " + userName(uid)
}

func userName(uid int) string {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return log.Printable(u.Username)
	}
	return strconv.Itoa(uid)
}

// shellWord quotes a job's id, which another user may have chosen, so that it is safe to paste.
func shellWord(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789.:/@_-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// RunList has a row for each run.
func RunList(runs []story.Run) string {
	t, names := table{heading: "JOB\tUSER\tPROCESSES\tHOSTS\tEVENTS"}, map[int]string{}
	for _, r := range runs {
		if names[r.UID] == "" {
			names[r.UID] = userName(r.UID)
		}
		t.add(0, "%s\t%s\t%d\t%d\t%s", r.Name, names[r.UID], r.Processes, r.Hosts, period(r))
	}
	return AsText(t.lines())
}
