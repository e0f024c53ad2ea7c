package cluster

// How the leader turns its record into a Report.

import (
	"cmp"
	"slices"
	"time"

	"weft/internal/config"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

func (l *leader) report(whole bool) Report {
	verdict := l.judge.Verdict()
	r := Report{
		Release: config.Release, Started: l.started, Seconds: time.Since(l.started).Seconds(),
		Rounds: l.rounds, ScreeningRounds: l.screeningRounds,
		BadHosts: []string{}, Rails: []Rail{}, Links: []Link{},
	}
	for id, tried := range l.links {
		if !tried.Trace {
			r.Links = append(r.Links, Link{
				Round: tried.round, A: l.nics[tried.A].end(), B: l.nics[tried.B].end(), Outcome: verdict.Trials[id],
				LatencyMicros: tried.latency.Seconds() * 1e6, AToB: tried.Streams[0], BToA: tried.Streams[1], Error: tried.err,
			})
		}
		for _, id := range []int{tried.A, tried.B} {
			nic := l.nics[id]
			nic.SendGbps, nic.ReceiveGbps = max(nic.SendGbps, tried.From(id).Gbps), max(nic.ReceiveGbps, tried.To(id).Gbps)
		}
	}
	rates, members := make([][]float64, len(l.rails)), make([]int, len(l.rails))
	for id, nic := range l.nics {
		nic.Outcome = verdict.NICs[id]
		members[nic.Rail]++
		if rate := min(nic.SendGbps, nic.ReceiveGbps); rate > 0 {
			rates[nic.Rail] = append(rates[nic.Rail], rate)
		}
	}
	for at, rail := range l.rails {
		r.Rails = append(r.Rails, Rail{Name: rail.name, NICs: members[at], Direct: rail.direct})
		if slices.Sort(rates[at]); len(rates[at]) > 0 {
			r.Rails[at].TypicalGbps = rates[at][len(rates[at])/2]
		}
	}
	r.Findings = l.findings(verdict, whole)
	r.addHosts(l.hosts, l.absent.hosts, l.options.Strict)
	return r
}

// findings puts the worst first: by severity, and then in the order of these calls.
func (l *leader) findings(verdict judge.Verdict, whole bool) []Finding {
	all := slices.Concat(l.absentHosts(), l.lostHosts(), l.linkFindings(verdict), l.nicDifferences())
	if whole {
		all = slices.Concat(all, l.ownFindings(), l.hostDifferences())
	} else {
		all = append(all, l.unjudged(verdict)...)
	}
	severities := []finding.Severity{finding.Problem, finding.Warning, finding.Note}
	slices.SortStableFunc(all, func(a, b Finding) int {
		return slices.Index(severities, a.Severity) - slices.Index(severities, b.Severity)
	})
	for i := range all {
		all[i].Hosts = append([]string{}, distinct(all[i].Hosts)...)
	}
	return append([]Finding{}, all...)
}

func (r *Report) addHosts(arrived []*host, absent []string, strict bool) {
	worst := map[string]finding.Severity{}
	for _, f := range r.Findings {
		for _, name := range f.Hosts {
			worst[name] = cmp.Or(worst[name], f.Severity)
		}
	}
	for _, h := range arrived {
		entry := Host{Name: h.Name, State: Finished, Worst: worst[h.Name], NICs: append([]NIC{}, h.NICs...)}
		if h.lost != nil {
			entry.State = Lost
		}
		r.Hosts = append(r.Hosts, entry)
	}
	for _, name := range absent {
		r.Hosts = append(r.Hosts, Host{Name: name, State: Absent, Worst: worst[name], NICs: []NIC{}})
	}
	for _, h := range r.Hosts {
		if h.Worst == finding.Problem || strict && h.Worst == finding.Warning {
			r.BadHosts = append(r.BadHosts, h.Name)
		}
	}
}

// distinct keeps the first of each name.
func distinct(names []string) (kept []string) {
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			seen[name], kept = true, append(kept, name)
		}
	}
	return kept
}
