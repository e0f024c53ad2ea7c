package cluster

// The judge's verdict in words.

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

// manyErrors is more than a healthy NIC counts during a check.
const manyErrors = 10

var wording = map[judge.Outcome]struct{ title, cure string }{
	judge.Corrupt:   {"data arrived changed", "Run no job there. Test the host's memory, and replace the NIC if that passes"},
	judge.Miscabled: {"cables are swapped", "Plug each cable into the switch of its own rail, or correct the switch ports' VLANs"},
	judge.Dead:      {"the link carries nothing", "Check the cable, the switch port, the addresses, the routes and the firewall"},
	judge.LargeFail: {"small messages pass, but large ones do not", "Check that the switch port, and every switch and router on the way, takes the interfaces' MTU"},
	judge.Lossy:     {"the link loses packets", "Check the cable, the transceiver and the switch port's error counters"},
	judge.Slow:      {"the link is slow", "Check the speed and any rate limit of the switch port, the cable, and the width of the NIC's PCI link"},
	judge.Detour: {"another NIC carries the traffic", "Check the cable and the addresses. Give the NIC a routing rule for its source address, " +
		"and set net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2"},
}

func severityOf(o judge.Outcome) finding.Severity { return problemIf(o != judge.Detour) }

func having(faults []judge.Fault, holds func(judge.Fault) bool) []judge.Fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f judge.Fault) bool { return !holds(f) })
}

// linkFindings has one finding for each kind of fault, however many NICs have it.
func (l *leader) linkFindings(v judge.Verdict) (found []Finding) {
	isApart := func(f judge.Fault) bool { return f.Across && (f.Outcome == judge.Dead || f.Outcome == judge.Detour) }
	for _, o := range judge.Faults {
		if faults := having(v.Blamed, func(f judge.Fault) bool { return f.Outcome == o }); len(faults) > 0 {
			found = append(found, l.blamed(v, faults))
		}
		pairs := having(v.Between, func(f judge.Fault) bool { return f.Outcome == o && !isApart(f) })
		if faults := having(pairs, func(f judge.Fault) bool { return len(f.NICs) > 0 }); len(faults) > 0 {
			found = append(found, l.undecided(v, faults))
		}
		if faults := having(pairs, func(f judge.Fault) bool { return len(f.NICs) == 0 }); len(faults) > 0 {
			found = append(found, l.inTheNetwork(v, faults))
		}
	}
	// A NIC that is at fault on its own rail explains its failures on others. So does one that most hosts lack, such as a port for storage.
	members := make([]int, len(l.rails))
	for _, nic := range l.nics {
		members[nic.Rail]++
	}
	hosts := len(l.inspected())
	explains := func(nic int) bool { return v.NICs[nic].IsFault() || 2*members[l.nics[nic].Rail] < hosts }
	apart := having(v.Between, func(f judge.Fault) bool {
		return l.options.AllPairs && isApart(f) && !explains(l.links[f.Trials[0]].A) && !explains(l.links[f.Trials[0]].B)
	})
	return slices.Concat(found, l.shortfalls(v), l.railsApart(v, apart), l.untried(v), l.errorCounters(v))
}

// where names NICs in a title, and returns their hosts.
func (l *leader) where(nics []int) (text string, hosts []string) {
	var names []string
	for _, id := range nics {
		hosts, names = append(hosts, l.nics[id].host.Name), append(names, l.nics[id].Name)
	}
	if hosts, names = distinct(hosts), distinct(names); len(hosts) == 1 || len(names) == 1 {
		return brief(hosts) + " " + strings.Join(names, ", "), hosts
	}
	return brief(hosts), hosts
}

func (l *leader) ofNICs(faults []judge.Fault, evidence []string) Finding {
	var nics []int
	for _, f := range faults {
		nics = append(nics, f.NICs...)
	}
	slices.Sort(nics)
	o := faults[0].Outcome
	where, hosts := l.where(nics)
	return newFinding(severityOf(o), string(o), where+": "+wording[o].title, wording[o].cure, hosts, evidence...)
}

// blamed names no partner, so that a search for a host's name finds only what is wrong with it.
func (l *leader) blamed(v judge.Verdict, faults []judge.Fault) Finding {
	var evidence []string
	for _, f := range faults {
		nic := f.NICs[0]
		line := fmt.Sprintf("%v %s", l.nics[nic].end(), l.symptom(v, f, nic))
		for _, trial := range f.Trials { // the plugin's error names both ends
			partner := l.nics[l.links[trial].Other(nic)].host.Name
			line = regexp.MustCompile(`(^|\s)`+regexp.QuoteMeta(partner)+`(\s|'s|[.,:]\s)`).ReplaceAllString(line, "${1}a partner$2")
		}
		if f.Outcome != judge.Miscabled {
			line += fmt.Sprintf(" (%s)", finding.Counted(len(f.Trials), "trial"))
		}
		evidence = append(evidence, line)
	}
	return l.ofNICs(faults, evidence)
}

func (l *leader) undecided(v judge.Verdict, faults []judge.Fault) Finding {
	f := l.ofNICs(faults, l.pairEvidence(v, faults))
	if slices.ContainsFunc(faults, func(f judge.Fault) bool { return !f.Hidden || len(f.NICs) > 1 }) {
		f.Cure += ". Either end may be at fault"
		if !l.rails[l.nics[faults[0].NICs[0]].Rail].direct {
			f.Cure += "; a check together with healthy hosts tells which"
		}
	}
	return f
}

func (l *leader) inTheNetwork(v judge.Verdict, faults []judge.Fault) Finding {
	o := faults[0].Outcome
	// Pairs that run at once may only have shared a link between two switches.
	severity := problemIf(o != judge.Slow && o != judge.Detour)
	if len(l.hosts) == 2 {
		severity = severityOf(o)
	}
	return newFinding(severity, string(o), fmt.Sprintf("between %s of NICs: %s", finding.Counted(len(faults), "pair"), wording[o].title),
		"These NICs pass with others, so check the switches, routes and firewalls between them", nil, l.pairEvidence(v, faults)...)
}

func (l *leader) pairEvidence(v judge.Verdict, faults []judge.Fault) (evidence []string) {
	for _, f := range faults {
		p := l.links[f.Trials[0]].Pair
		if f.Hidden && f.NICs[0] == p.B {
			p.A, p.B = p.B, p.A
		}
		evidence = append(evidence, fmt.Sprintf("with %v, %v %s", l.nics[p.B].end(), l.nics[p.A].end(), l.symptom(v, f, p.A)))
	}
	return evidence
}

// symptom is the predicate of a sentence about one end of a fault. It rests on the last trial that showed the fault.
func (l *leader) symptom(v judge.Verdict, f judge.Fault, nic int) string {
	if f.Outcome == judge.Miscabled {
		proof := l.links[f.Proof]
		other := l.nics[proof.Other(nic)].Name
		return "is cabled to the network of " + cmp.Or(proof.From(nic).ArrivedAt, other)
	}
	var id int
	for _, trial := range f.Trials {
		if v.Trials[trial] == f.Outcome || f.Hidden && v.Trials[trial] == judge.Detour {
			id = trial
		}
	}
	tried := l.links[id]
	text := l.describe(f.Outcome, tried, v.Norms[id], nic)
	if f.Hidden {
		return DescribeDetour(tried.From(nic), tried.To(nic)) + ", and " + text
	}
	return text
}

func (l *leader) describe(o judge.Outcome, tried link, norm judge.Norm, nic int) string {
	out, in := tried.From(nic), tried.To(nic)
	percent := func(s judge.Stream) string { return fmt.Sprintf("%.1f%%", 100*s.LossRate()) }
	switch o {
	case judge.Slow:
		return fmt.Sprintf("sends %s and receives %s, where like links carry %s", rate(out.Gbps), rate(in.Gbps), rate(norm.Gbps))
	case judge.Lossy:
		return fmt.Sprintf("has to repeat %s of its packets, and its partner %s", percent(out), percent(in))
	case judge.Detour:
		return DescribeDetour(out, in)
	case judge.LargeFail:
		return fmt.Sprintf("passes messages of 8 bytes but none of 64 KiB, at MTU %d", l.nics[nic].MTU)
	}
	if tried.err == "" {
		return "passes no broadcast in either direction"
	}
	return "fails: " + strings.TrimSuffix(tried.err, ".")
}

// DescribeDetour is the predicate of a sentence about the NIC that was to send out, and to receive in.
func DescribeDetour(out, in judge.Stream) string {
	switch {
	case out.LeftBy != "":
		return "sends by " + out.LeftBy
	case in.ArrivedAt != "":
		return "receives by " + in.ArrivedAt
	case out.ArrivedAt != "":
		return "reaches the other host at " + out.ArrivedAt
	}
	return "is answered by the other host's " + in.LeftBy
}

func (l *leader) shortfalls(v judge.Verdict) (found []Finding) {
	for _, s := range v.Shortfalls {
		var names, hosts []string
		for _, nic := range s.NICs {
			names = append(names, l.rails[l.nics[nic].Rail].name)
		}
		if len(l.hosts) == 2 {
			hosts = []string{l.hosts[0].Name, l.hosts[1].Name}
		}
		found = append(found, newFinding(finding.Problem, "below-rating", strings.Join(distinct(names), ", ")+": all links are far below their rated speed",
			"Check the switches, and the width of the NICs' PCI links. If the network is meant to be slower than its NICs, give its speed with --rated-gbps",
			hosts, fmt.Sprintf("the best carry %s, and are rated at %s", rate(s.Gbps), rate(float64(s.Mbps)/1000))))
	}
	return found
}

func (l *leader) railsApart(v judge.Verdict, faults []judge.Fault) (found []Finding) {
	if dead := having(faults, func(f judge.Fault) bool { return f.Outcome == judge.Dead }); len(dead) > 0 {
		f := newFinding(finding.Problem, "cross-rail", "some rails do not reach the other hosts' other rails",
			"Route between the rails or, if they are apart by design, set NCCL_CROSS_NIC=0", nil, l.pairEvidence(v, dead)...)
		if l.hosts[0].Traits["NCCL_CROSS_NIC"] == config.Quote("0") {
			f.Severity, f.Cure = finding.Note, "Keep NCCL_CROSS_NIC=0, which holds rings and trees to one rail"
		}
		found = append(found, f)
	}
	if detours := having(faults, func(f judge.Fault) bool { return f.Outcome == judge.Detour }); len(detours) > 0 {
		found = append(found, newFinding(finding.Note, "cross-detour", "some rails reach the other hosts' other rails only through another NIC",
			"Nothing, if each rail has its own subnet by design: a job takes the pairs that share one", nil, l.pairEvidence(v, detours)...))
	}
	return found
}

// untried keeps a NIC that has carried nothing from passing in silence.
func (l *leader) untried(v judge.Verdict) (found []Finding) {
	var broken, partnerless []int
	var evidence []string
	for id, nic := range l.nics {
		switch {
		case nic.host.lost != nil:
		case len(nic.mishaps) >= mostMishaps || len(nic.mishaps) > 0 && v.NICs[id] == judge.Untried:
			broken, evidence = append(broken, id), append(evidence, fmt.Sprintf("%v: %s", nic.end(), nic.mishaps[0]))
		case v.NICs[id] == judge.Untried:
			partnerless = append(partnerless, id)
		}
	}
	var bare []string
	for _, h := range l.inspected() {
		if len(h.NICs) == 0 {
			bare = append(bare, h.Name)
		}
	}
	if bare != nil {
		found = append(found, newFinding(finding.Problem, "untried", brief(bare)+": weft has no NIC to try", "Run weft doctor there", bare, "the plugin offers no device"))
	}
	if broken != nil {
		where, hosts := l.where(broken)
		found = append(found, newFinding(finding.Problem, "untried", where+": the process that was to try the NIC failed",
			"Run weft doctor and weft check there", hosts, evidence...))
	}
	if partnerless != nil {
		where, _ := l.where(partnerless)
		found = append(found, newFinding(finding.Warning, "no-partner", where+": not tried",
			"Run the check on at least two hosts that have such NICs", nil, "no other host had a working NIC to try it with"))
	}
	return found
}

// unjudged is for the form for two hosts, which has no line for each rail.
func (l *leader) unjudged(v judge.Verdict) []Finding {
	var nics []int
	for id, outcome := range v.NICs {
		if outcome == judge.Unsure {
			nics = append(nics, id)
		}
	}
	if nics == nil {
		return nil
	}
	where, _ := l.where(nics)
	return []Finding{newFinding(finding.Note, string(judge.Unsure), where+": the speed was not judged",
		"Give both processes more cores, and run the check again", nil, "a host, and not the link, set the pace")}
}

// errorCounters leaves out the trials with a partner that is at fault, which may have sent the bad packets.
func (l *leader) errorCounters(v judge.Verdict) []Finding {
	gained := map[int]map[string]uint64{}
	for _, tried := range l.links {
		for rank, nic := range []int{tried.A, tried.B} {
			for name, count := range tried.errors[rank] {
				if partner := tried.Other(nic); !v.NICs[partner].IsFault() || v.NICs[nic].IsFault() {
					if gained[nic] == nil {
						gained[nic] = map[string]uint64{}
					}
					gained[nic][name] += count
				}
			}
		}
	}
	var nics []int
	var evidence []string
	for nic := range l.nics {
		var counts []string
		for _, name := range sortedKeys(gained[nic]) {
			if count := gained[nic][name]; count >= manyErrors || name == "link_downed" || name == "carrier_down_count" {
				counts = append(counts, fmt.Sprintf("%s +%d", name, count))
			}
		}
		if counts != nil {
			nics, evidence = append(nics, nic), append(evidence, fmt.Sprintf("%v: %s", l.nics[nic].end(), strings.Join(counts, ", ")))
		}
	}
	if nics == nil {
		return nil
	}
	where, hosts := l.where(nics)
	return []Finding{newFinding(finding.Warning, "nic-errors", where+": error counters rose during the check", wording[judge.Lossy].cure, hosts, evidence...)}
}
