package survey

// When a member starts a survey.

import (
	"math/bits"
	"strconv"
	"time"

	"weft/internal/monitor"
)

const (
	// staggerStep lets low ranks start first, so that there is mostly one survey.
	staggerStep = 50 * time.Millisecond
	// resumePoll is how often the rank that has reported looks whether it calls NCCL again.
	resumePoll = 250 * time.Millisecond
	// overslept is how late a tick shows that the process was suspended, perhaps with its whole job.
	overslept = 3 * time.Second
)

type watch struct {
	timeout, stagger time.Duration
	// settled is the count of calls at which some survey has seen this process stand still.
	settled uint64
	// checkAt is a survey that is due whatever the process does.
	checkAt, notBefore, wakeAt time.Time
	surveying, exiting         bool
	report                     *report
}

func (w *watch) place(own *monitor.Snapshot) {
	rank, _ := strconv.Atoi(own.Process.Rank)
	for _, c := range own.Communicators {
		rank = max(rank, c.Rank)
	}
	w.stagger = time.Duration(bits.Len(uint(rank))) * staggerStep
}

func (w *watch) exit(now time.Time) {
	if w.exiting, w.checkAt, w.notBefore = true, (time.Time{}), (time.Time{}); w.report != nil {
		w.checkAt = now
	}
}

// follows is the shortest wait that can explain a longer one.
func (w *watch) follows() time.Duration { return min(time.Second, w.timeout/2) }

// settlesAfter is how long a process must have made no call to leave its wait to the survey that passes by.
func (w *watch) settlesAfter() time.Duration { return w.timeout / 2 }

// Suspect asks for a survey, as a transfer has stood still.
func (m *Member[S]) Suspect(now time.Time) {
	m.watch.checkAt = earliest(m.watch.checkAt, now.Add(m.watch.stagger))
}

// tookPart leaves a process that stands still to the rank that has started the survey.
func (m *Member[S]) tookPart(p purpose) {
	if p == toView {
		return
	}
	if count, age := m.process.LastCall(); age >= m.watch.settlesAfter() {
		m.watch.settled = count
	}
	if m.watch.report == nil {
		m.watch.checkAt = time.Time{}
	}
	if p == toConfirm {
		m.process.RecordCalls()
	}
}

func (m *Member[S]) tickWatch(now time.Time) time.Time {
	w := &m.watch
	if !w.wakeAt.IsZero() && now.Sub(w.wakeAt) > overslept && !w.exiting {
		w.notBefore = now.Add(w.timeout)
	}
	due, poll := m.nextSurvey(now)
	if !due.IsZero() && !now.Before(due) {
		w.checkAt, w.surveying = time.Time{}, true
		a := &ask{Purpose: toJudge, Priority: priority{m.lead.lastTurn + 1, m.starter}}
		if w.report != nil {
			a.Priority = w.report.priority // so the rank that has reported keeps the lead
		}
		m.start(a, now, m.judge)
		due, poll = m.nextSurvey(now)
	}
	w.wakeAt = earliest(due, poll)
	return w.wakeAt
}

// nextSurvey also says when to ask again, as nothing tells the member of a new call.
func (m *Member[S]) nextSurvey(now time.Time) (due, poll time.Time) {
	w := &m.watch
	if w.surveying || w.timeout == 0 {
		return due, poll
	}
	count, age := m.process.LastCall()
	if r := w.report; r != nil && r.count != 0 {
		if poll = now.Add(resumePoll); count != r.count {
			w.checkAt, r.count = now, 0
		}
	}
	switch due = w.checkAt; {
	case m.open == 0 || w.exiting:
	case count != w.settled:
		due = earliest(due, now.Add(w.timeout+w.stagger-age))
	default:
		poll = earliest(poll, now.Add(w.timeout))
	}
	if due.IsZero() {
		return due, poll
	}
	notBefore := w.notBefore
	if m.isLed(now) && w.report == nil {
		notBefore = latest(notBefore, latest(m.lead.until, now.Add(resumePoll)).Add(w.stagger))
	}
	return latest(due, notBefore), poll
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
