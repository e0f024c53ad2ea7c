package route

// What a sender says of a failed route. It waits for the outcome, so that it
// names the route that came up and not one that is about to be tried.

import (
	"errors"
	"fmt"
	"time"

	"weft/internal/log"
)

// Report is something for the operator.
type Report struct {
	Level log.Level
	// Line is for the log.
	Line string
	// Alert, unless empty, changes the job's fate. Alerts with equal causes are the same news.
	Alert, Cause string
}

type reporter struct {
	host string
	due  []Report
	// unreported is the failure that this comm was the first to meet.
	unreported *routeFailure
	// undecided has been reported with no outcome yet.
	undecided *routeFailure
	waits     bool // no route is known to work, and that has been reported
}

type routeFailure struct {
	route Route
	cause error
	count int
}

// TakeReports returns what has become due since the last call.
func (r *Router) TakeReports() (due []Report) {
	due, r.reports.due = r.reports.due, nil
	return due
}

// Close reports a failure that will now have no outcome.
func (r *Router) Close() {
	if f := r.reports.unreported; f != nil {
		r.reports.report(f, "The connection ended before another route came up", "", "")
	}
}

// reportMove follows the coming up of a primary path.
func (r *Router) reportMove(h *Health, now time.Time) {
	p, home := &r.reports, r.choice.home[0]
	switch {
	case p.unreported != nil:
	case p.undecided != nil && p.undecided.route != r.primary:
		p.unreported = p.undecided
	case r.primary != home && h.claimDetour(home.ID, now):
		p.failed(home, r.choice.whyNot(home, r.outage.firstCause), 0)
	}
	if p.waits, p.undecided = false, nil; p.unreported != nil {
		p.report(p.unreported, fmt.Sprintf("Moving its connections to %v, nothing lost", r.primary), "moved",
			fmt.Sprintf("failed over, nothing lost: %s now reaches %s by %v", p.host, home.Peer.Host, r.primary))
	}
}

// reportWait speaks once no route is promising. A comm that waits because of its
// own memory says so even if another has reported the failure, and moved.
func (r *Router) reportWait(h *Health, now time.Time) {
	p, home := &r.reports, r.choice.home[0]
	if p.waits || r.choice.anyPromising(h) {
		return
	}
	ruledOut := r.choice.describeRuledOut()
	if p.waits = ruledOut != ""; p.waits && h.claimWait(home.ID, now) && p.unreported == nil {
		p.failed(home, r.choice.whyNot(home, r.outage.firstCause), 0)
	}
	if f := p.unreported; f != nil {
		p.undecided = f
		p.report(f, fmt.Sprintf("No other route is known to work; trying for up to %v%s", r.outage.limit(), ruledOut), "waits",
			fmt.Sprintf("waiting for a link, for up to %v: %s has no working route to %s%s", r.outage.limit(), p.host, home.Peer.Host, ruledOut))
	}
}

func (p *reporter) failed(route Route, cause error, count int) {
	p.unreported = &routeFailure{route, cause, count}
}

func (p *reporter) report(f *routeFailure, outcome, kind, alert string) {
	if f.count > 1 {
		outcome = fmt.Sprintf("It keeps failing, %d times so far, and is held out longer each time. %s", f.count, outcome)
	}
	report := Report{Level: log.Failover, Line: fmt.Sprintf("route %v: %v. %s", f.route, f.cause, outcome)}
	if alert != "" {
		report.Alert = fmt.Sprintf("%s. Route %v failed: %v", alert, f.route, f.cause)
		// A lost link is one piece of news, however many peers it led to.
		if report.Cause = kind + " " + f.route.Link.Name; !errors.Is(f.cause, ErrLinkDown) {
			report.Cause = fmt.Sprint(kind, " ", f.route.Peer.Host, " ", f.route)
		}
	}
	p.due, p.unreported = append(p.due, report), nil
}

func (p *reporter) recovered(route Route, lasted time.Duration) {
	line := fmt.Sprintf("route %v works again, after %v", route, lasted.Round(100*time.Millisecond))
	p.due = append(p.due, Report{log.Recovery, line, fmt.Sprintf("recovered: from %s to %s, %s", p.host, route.Peer.Host, line), "recovered " + route.Link.Name})
}

// worthALine thins out the messages of a route that keeps failing.
func worthALine(failures int) bool {
	for failures > 0 && failures%10 == 0 {
		failures /= 10
	}
	return failures == 1
}
