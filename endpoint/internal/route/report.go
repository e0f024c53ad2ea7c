package route

// What a sender says of a route that it does without. It waits for the outcome, so that it
// names the route that came up and not one that is about to be tried.

import (
	"errors"
	"fmt"
	"slices"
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

const waitKind = "waits"

type reporter struct {
	due []Report
	// unreported is the failure that this comm was the first to meet.
	unreported *routeFailure
	// undecided has been reported with no outcome yet.
	undecided *routeFailure
	waits     bool // no route is known to work, and that has been reported
	// doubted has had a wait reported, which its coming up does not end: it keeps failing, or may be a black hole still.
	doubted *routeFailure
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
	r.endProbes()
	if f := r.reports.unreported; f != nil {
		r.reports.report(f, "The connection ended before another route came up", "", "")
	}
}

// reportMove follows the coming up of a primary path.
func (r *Router) reportMove(h *Health, now time.Time) {
	p, c := &r.reports, &r.choice
	f := p.unreported
	if f == nil && p.undecided != nil && p.undecided.route != r.primary {
		f = p.undecided
	}
	p.endWait()
	if f != nil {
		h.markDetour(f.route.ID, r.primary.ID, now)
		r.reportFailover(f)
	}
	// One line covers all that a move leaves behind.
	said := f != nil
	for i := range c.home {
		home := &c.home[i]
		if c.isHome(r.primary) && !slices.Contains(r.avoided, home.Route) || !h.claimDetour(home.ID, r.primary.ID, now) || said {
			continue
		}
		if said = true; home.reach >= doubtful && !h.proven(home.ID) {
			r.reportDetour(home, c.whyNot(h, home))
		} else {
			r.reportFailover(&routeFailure{route: home.Route, cause: c.whyNot(h, home)})
		}
	}
	// A NIC with no speed may only hold an address, as where a host is a router.
	if used := c.factsOf(r.primary); used.misrouted && r.config.Describe(used.Local).SpeedMbps > 0 && h.claimMisrouted(used.ID) && !said {
		r.reportMisrouted(used)
	}
}

// speeds compares the route in use with one that is not.
func (r *Router) speeds(left Route) string {
	used, unused := r.choice.factsOf(r.primary), *r.choice.factsOf(left)
	unused.speedMbps = r.ratedSpeed(left)
	switch {
	case used.Link.Sockets && (!left.Link.Sockets || r.config.Describe(left.Local).Transport != r.config.PeerRails[left.Remote].Transport):
		return fmt.Sprintf("Speed: TCP at %s instead of %s", used.speed(), unused.speed())
	case used.speedMbps == 0 && unused.speedMbps == 0:
		return "Speed: not known"
	}
	return fmt.Sprintf("Speed: %s instead of %s", used.speed(), unused.speed())
}

func (r *Router) ratedSpeed(route Route) int {
	here, there := r.config.Describe(route.Local), r.config.PeerRails[route.Remote]
	if here.Transport != there.Transport {
		return max(here.SpeedMbps, there.SpeedMbps)
	}
	return slower(here.SpeedMbps, there.SpeedMbps)
}

func (r *Router) reportFailover(f *routeFailure) {
	speeds := r.speeds(f.route)
	r.reports.report(f, fmt.Sprintf("Moving its connections to %v, nothing lost. %s", r.primary, speeds), "moved "+r.primary.Link.Name,
		fmt.Sprintf("failed over, nothing lost: %s now reaches %s by %v. Route %v failed: %v. %s", r.config.Host, r.config.Peer.Host, r.primary, f.route, f.cause, speeds))
}

// reportDetour is for a route of NCCL's that the cabling never allowed.
func (r *Router) reportDetour(home *candidate, why error) {
	speeds := r.speeds(home.Route)
	r.reports.report(&routeFailure{route: home.Route, cause: why}, fmt.Sprintf("Using %v instead. %s", r.primary, speeds), "detour "+r.primary.String(),
		fmt.Sprintf("detour: %s reaches %s by %v, not by %v as NCCL chose: %v. %s", r.config.Host, r.config.Peer.Host, r.primary, home.Route, why, speeds))
}

// reportMisrouted is for a route in use whose packets take another NIC.
func (r *Router) reportMisrouted(used *candidate) {
	speeds := r.speeds(used.Route)
	r.reports.report(&routeFailure{route: used.Route, cause: errors.New(used.why)}, "No better route is known. "+speeds, "misrouted",
		fmt.Sprintf("detour: %s does not reach %s by %s: %s. %s", r.config.Host, r.config.Peer.Host, used.Link.Name, used.why, speeds))
}

// reportWait speaks once no route is promising. A comm that waits because of its
// own memory says so even if another has reported the failure, and moved.
func (r *Router) reportWait(h *Health, now time.Time) {
	p, c := &r.reports, &r.choice
	if p.waits || c.firstPromising(h) != nil {
		return
	}
	home := &c.home[0]
	if p.waits = c.describeRuledOut() != ""; p.waits && h.claimWait(home.ID, now) && p.unreported == nil {
		p.failed(home.Route, c.whyNot(h, home), 0)
	}
	if f := p.unreported; f != nil {
		p.undecided = f
		r.reportNoRoute(f)
	}
}

func (r *Router) reportNoRoute(f *routeFailure) {
	limit, ruledOut := r.outage.limit(), r.choice.describeRuledOut()
	r.reports.report(f, fmt.Sprintf("No other route is known to work; trying for up to %v%s", limit, ruledOut), waitKind,
		fmt.Sprintf("waiting for a link, for up to %v: %s has no working route to %s%s. Route %v failed: %v", limit, r.config.Host, r.config.Peer.Host, ruledOut, f.route, f.cause))
}

// reportSilence is for a silent route that the comm stays on. The slower route may be nil.
func (r *Router) reportSilence(h *Health, now time.Time, silent, slower *candidate, cause error) {
	if !h.claimWait(silent.ID, now) {
		return
	}
	f := &routeFailure{route: silent.Route, cause: cause}
	if slower == nil {
		r.reportNoRoute(f)
		return
	}
	r.reports.report(f, fmt.Sprintf("Waiting for up to %v before taking %v, which is much slower", r.stocksChance(), slower.Route), waitKind,
		fmt.Sprintf("waiting for a link, for up to %v: %s has only a much slower route to %s, %v. Route %v failed: %v",
			r.stocksChance(), r.config.Host, r.config.Peer.Host, slower.Route, f.route, cause))
}

func (r *Router) reportRecovery(route Route, lasted time.Duration) {
	line := fmt.Sprintf("route %v works again, after %v", route, lasted.Round(100*time.Millisecond))
	alert := fmt.Sprintf("recovered: from %s to %s, %s", r.config.Host, route.Peer.Host, line)
	r.reports.add(Report{log.Recovery, line, alert, "recovered " + route.Link.Name})
	r.reports.doubted = nil
}

// reportProgress ends the wait for a doubted route, once that has carried a transfer.
func (r *Router) reportProgress() {
	if f := r.reports.doubted; f != nil && f.route == r.primary {
		r.reportRecovery(f.route, r.outage.elapsed)
	}
}

func (p *reporter) add(report Report) { p.due = append(p.due, report) }

func (p *reporter) endWait() { p.waits, p.undecided = false, nil }

func (p *reporter) failed(route Route, cause error, count int) {
	p.unreported = &routeFailure{route, cause, count}
}

func (p *reporter) report(f *routeFailure, outcome, kind, alert string) {
	if f.count > 1 {
		outcome = fmt.Sprintf("It keeps failing, %d times so far, and is held out longer each time. %s", f.count, outcome)
	}
	report := Report{Level: log.Failover, Line: fmt.Sprintf("route %v: %v. %s", f.route, f.cause, outcome), Alert: alert}
	if p.doubted = nil; kind == waitKind {
		if report.Level = log.Outage; f.count > 1 || errors.Is(f.cause, errBlackHole) {
			p.doubted = f
		}
	}
	// A lost link is one piece of news, however many peers it led to.
	if report.Cause = kind + " " + f.route.Link.Name; !errors.Is(f.cause, ErrLinkDown) {
		report.Cause = fmt.Sprint(kind, " ", f.route.Peer.Host, " ", f.route)
	}
	p.add(report)
	p.unreported = nil
}

// worthALine thins out the messages of a route that keeps failing.
func worthALine(failures int) bool {
	for failures > 0 && failures%10 == 0 {
		failures /= 10
	}
	return failures == 1
}
