package survey

// What the member that has started a survey makes of the answers.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/verdict"
)

const (
	// maxWhole is how many ranks give all their calls when a wait is confirmed.
	maxWhole = 64
	// While a reported wait lasts, the pause between surveys doubles between these.
	firstPause, longestPause = time.Second, 30 * time.Second
)

// report is a wait that this member has reported, and that has not ended.
type report struct {
	monitor.Verdict
	priority priority
	began    time.Time
	// calls changes, for each process, when that makes a call.
	calls map[string]uint64
	// count is this process's count of calls, and zero once that has moved.
	count uint64
	pause time.Duration
}

// Reported returns the wait that this member has reported, until it ends.
func (m *Member[S]) Reported() []monitor.Verdict {
	if m.watch.report == nil {
		return nil
	}
	return []monitor.Verdict{m.watch.report.Verdict}
}

// HasLeft reports whether all is done that follows Exit.
func (m *Member[S]) HasLeft() bool {
	w := &m.watch
	return w.exiting && (w.report == nil || !w.surveying && w.checkAt.IsZero())
}

// judge reports only what two surveys in a row have shown, as snapshots are not taken at one moment.
func (m *Member[S]) judge(a *ask, gathered answer, now time.Time) {
	w := &m.watch
	if w.surveying = false; gathered.Yield {
		w.notBefore = latest(w.notBefore, now.Add(leadTime))
		w.checkIn(leadTime, now)
		return
	}
	snapshots := unpack(a.Dictionary, gathered.parts)
	if w.report == nil && slices.ContainsFunc(snapshots, func(s monitor.Snapshot) bool { return len(s.Verdicts) > 0 }) {
		return // the rank that has reported follows the job from here
	}
	verdicts := verdict.Of(snapshots, w.follows())
	long := slices.DeleteFunc(slices.Clone(verdicts), func(v monitor.Verdict) bool { return v.Seconds < w.timeout.Seconds() })
	if r := w.report; r != nil {
		if r.lasts(long, snapshots) {
			r.pause = min(2*r.pause, longestPause)
			w.checkIn(r.pause, now)
			return
		}
		if w.report = nil; r.hasEnded(snapshots) {
			m.process.ReportEnd(r.describeEnd(now))
		}
	}
	switch {
	case w.exiting:
	case len(long) == 0:
		w.checkShortWaits(verdicts, snapshots, now)
	case a.Purpose == toJudge:
		w.surveying = true
		m.start(&ask{Purpose: toConfirm, Priority: a.Priority, Whole: witnesses(snapshots)}, now, m.judge)
	default:
		v := long[0]
		v.Chain = nil
		count, _ := m.process.LastCall()
		w.report = &report{v, a.Priority, now.Add(-monitor.Duration(v.Seconds)), callsOf(snapshots), count, firstPause}
		w.checkIn(firstPause, now)
		m.process.Report(v, len(long)-1)
	}
}

func (w *watch) checkIn(pause time.Duration, now time.Time) {
	if !w.exiting {
		w.checkAt = earliest(w.checkAt, now.Add(pause))
	}
}

// checkShortWaits comes back when the longest will have lasted the timeout. The ranks that have long
// stood still have left that to this one, and the others start a survey of their own.
func (w *watch) checkShortWaits(verdicts []monitor.Verdict, snapshots []monitor.Snapshot, now time.Time) {
	if monitor.Duration(verdict.LongestStill(snapshots)) >= w.settlesAfter() {
		var longest float64
		for _, v := range verdicts {
			longest = max(longest, v.Seconds)
		}
		w.checkIn(w.timeout-monitor.Duration(longest)+staggerStep, now)
	}
}

func witnesses(snapshots []monitor.Snapshot) (ids []string) {
	if len(snapshots) > maxWhole {
		return verdict.Witnesses(snapshots, maxWhole)
	}
	for _, s := range snapshots {
		ids = append(ids, s.Process.ID)
	}
	return ids
}

func callsOf(snapshots []monitor.Snapshot) map[string]uint64 {
	calls := map[string]uint64{}
	for _, s := range snapshots {
		if last, _ := s.LastCall(); s.State == monitor.Running || s.State == monitor.Exited {
			replayed := last.Number // a graph's replay has no order
			for _, c := range s.Communicators {
				replayed += c.Called
			}
			calls[s.Process.ID] += cmp.Or(last.Order, replayed)
		}
	}
	return calls
}

func (r *report) hasMoved(snapshots []monitor.Snapshot) bool {
	for id, calls := range callsOf(snapshots) {
		if before, known := r.calls[id]; known && calls != before {
			return true
		}
	}
	return false
}

// lasts takes a new cause for the same wait, such as when the stuck job is killed rank by rank.
func (r *report) lasts(long []monitor.Verdict, snapshots []monitor.Snapshot) bool {
	return len(long) > 0 && (!r.hasMoved(snapshots) || slices.ContainsFunc(long, func(v monitor.Verdict) bool { return v.Call == r.Call && v.Process == r.Process }))
}

// hasEnded is false where the ranks may only have given up.
func (r *report) hasEnded(snapshots []monitor.Snapshot) bool {
	needsCall := []monitor.Cause{monitor.CauseDied, monitor.CauseIdle, monitor.CauseMismatch, monitor.CauseOrder, monitor.CauseCycle}
	isLost := func(s monitor.Snapshot) bool {
		return s.Process == r.Process && s.State != monitor.Running && s.State != monitor.Exited
	}
	return r.hasMoved(snapshots) || !slices.Contains(needsCall, r.Cause) && !slices.ContainsFunc(snapshots, isLost)
}

func (r *report) describeEnd(now time.Time) string {
	wait := "the wait"
	if r.Call != "" {
		wait += " in " + r.Call
	}
	return fmt.Sprintf("%s has ended, within %s.", wait, monitor.Span(now.Sub(r.began).Seconds()))
}
