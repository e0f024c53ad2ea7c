package cluster

// A launcher stops all tasks once one has failed. The leader then reports what it knows, and blames no host for having been stopped.

import (
	"context"
	"errors"
	"slices"
	"time"

	"weft/internal/tool/finding"
)

// stopSpread is how much later than a member the leader may be told to stop.
const stopSpread = 2 * time.Second

var errStopped = errors.New("was told to stop")

// pause ends early if ctx does.
func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

func (h *host) wasStopped() bool { return errors.Is(h.lost, errStopped) }

// isStopped tells a launcher that stops all tasks from one host that is shut down.
func (l *leader) isStopped(ctx context.Context) bool {
	if slices.ContainsFunc(l.hosts, (*host).wasStopped) {
		pause(ctx, stopSpread)
	}
	return ctx.Err() != nil
}

// stoppedReport leaves out the findings that further rounds might have overturned.
func (l *leader) stoppedReport(whole bool) Report {
	for _, h := range l.hosts {
		if h.wasStopped() {
			h.lost = nil
		}
	}
	r, verdict := l.report(whole), l.judge.Verdict()
	verdict.Between, verdict.Shortfalls = nil, nil
	r.Findings = slices.DeleteFunc(l.findings(verdict, whole), func(f Finding) bool { return f.ID == "untried" || f.ID == "no-partner" })
	r.Findings = slices.Insert(r.Findings, r.FindingList().Count(finding.Problem),
		newFinding(finding.Problem, "stopped", "the check was stopped before it had finished",
			"Run it again without the bad hosts. If there are none, see why the launcher stopped it", []string{},
			"the leader was told to stop, so hosts and links that are not named may be at fault too"))
	r.Hosts, r.BadHosts = nil, []string{}
	r.addHosts(l.hosts, l.absent.hosts, l.options.Strict)
	return r
}
