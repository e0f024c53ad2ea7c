package cluster

// Findings about whole hosts, and about what differs between them.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/log"
	"weft/internal/tool/finding"
)

func newFinding(severity finding.Severity, id, title, cure string, hosts []string, evidence ...string) Finding {
	return Finding{finding.Finding{Severity: severity, ID: id, Title: title, Evidence: evidence, Cure: cure}, hosts}
}

// brief names hosts in a title or a line of evidence. A finding's Hosts has them all.
func brief(hosts []string) string {
	hosts = distinct(hosts)
	if folded := foldHosts(hosts); len(folded) <= maxName {
		return folded
	}
	return fmt.Sprintf("%s and %d more", hosts[0], len(hosts)-1)
}

func (l *leader) absentHosts() []Finding {
	a := l.absent
	if len(a.ranks) == 0 && a.unranked == 0 {
		return nil
	}
	who, evidence := finding.Counted(a.unranked, "host"), fmt.Sprintf("%s arrived within %v", finding.Counted(len(l.hosts), "host"), l.options.Wait)
	if len(a.ranks) > 0 {
		who = "rank " + log.Excerpt(foldNumbers(a.ranks), maxName)
		evidence += ", but not " + who
	}
	if len(a.hosts) > 0 {
		who = brief(a.hosts)
	}
	f := newFinding(finding.Problem, "absent", who+": never arrived",
		"See what the launcher says of it, and check that it can reach the leader's port. If it only starts slowly, give --wait more time",
		a.hosts, append([]string{evidence}, a.refusals...)...)
	if len(l.hosts) == 1 && len(a.hosts) > 1 {
		f.Title, f.Hosts, f.Evidence = "no other host reached the leader, "+l.hosts[0].Name, nil, slices.Insert(f.Evidence, 0, who+" never arrived")
		f.Cure = "See what the other tasks say. Check the leader's name, link, firewall and token, or run the check without that host"
	}
	return []Finding{f}
}

func (l *leader) lostHosts() []Finding {
	var lost, evidence []string
	unheard := 0
	for _, h := range l.hosts {
		if h.lost != nil {
			lost, evidence = append(lost, h.Name), append(evidence, fmt.Sprintf("by round %d, %s %v", h.lostIn, h.Name, h.lost))
		}
		if errors.Is(h.lost, errSilent) || errors.Is(h.lost, errGaveUp) {
			unheard++
		}
	}
	switch leader := l.hosts[0].Name; {
	case lost == nil:
		return nil
	case unheard > 1 && unheard == len(l.hosts)-1:
		return []Finding{newFinding(finding.Problem, "lost", leader+": the leader hung, or was cut off from all other hosts",
			"See that host's kernel log and its links, and run the check again without it", []string{leader}, evidence...)}
	}
	return []Finding{newFinding(finding.Problem, "lost", brief(lost)+": died or hung during the check",
		"See the host's kernel log, and what the launcher says of its task", lost, evidence...)}
}

// groups has hosts by something that they have in common.
type groups struct {
	keys  []string // in the order of their first hosts
	hosts map[string][]string
}

func (g *groups) add(key, host string) {
	if g.hosts == nil {
		g.hosts = map[string][]string{}
	}
	if g.hosts[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.hosts[key] = append(g.hosts[key], host)
}

// ownFindings folds the equal findings of the hosts' own checks.
func (l *leader) ownFindings() (found []Finding) {
	var evidence []groups
	index := map[[4]string]int{}
	for _, h := range l.hosts {
		for _, f := range h.Findings {
			key := [4]string{string(f.Severity), f.ID, f.Title, f.Cure}
			if _, isKnown := index[key]; !isKnown {
				index[key], found, evidence = len(found), append(found, newFinding(f.Severity, f.ID, f.Title, f.Cure, nil)), append(evidence, groups{})
			}
			found[index[key]].Hosts = append(found[index[key]].Hosts, h.Name)
			for _, line := range f.Evidence {
				evidence[index[key]].add(line, h.Name)
			}
		}
	}
	for i := range found {
		f := &found[i]
		f.Title, f.Evidence = brief(f.Hosts)+": "+f.Title, []string{}
		for _, line := range evidence[i].keys {
			if hosts := evidence[i].hosts[line]; len(hosts) < len(f.Hosts) {
				line = brief(hosts) + ": " + line
			}
			f.Evidence = append(f.Evidence, line)
		}
	}
	return found
}

// difference is a value that is not the same on all hosts.
type difference struct {
	groups
	// usual is the value of more than half of them, if isUsual. odd has the other hosts then.
	usual   string
	isUsual bool
	odd     []string
}

func differ(g groups) (d difference, differs bool) {
	d.groups = g
	slices.SortStableFunc(d.keys, func(a, b string) int { return len(g.hosts[a]) - len(g.hosts[b]) })
	if len(d.keys) < 2 {
		return d, false
	}
	d.usual = d.keys[len(d.keys)-1]
	for _, value := range d.keys[:len(d.keys)-1] {
		d.odd = append(d.odd, g.hosts[value]...)
	}
	if d.isUsual = len(g.hosts[d.usual]) > len(d.odd); !d.isUsual {
		d.odd = nil
	}
	return d, true
}

// finding gives the rarest value first. nic is empty for a value of the whole host.
func (d difference) finding(severity finding.Severity, id, nic, what, cure string) Finding {
	title := strings.TrimSpace(brief(d.odd)+" "+nic) + ": " + what + " differs from the other hosts'"
	if len(d.odd) == 0 {
		title = "the hosts differ in " + what + strings.TrimSuffix(" on "+nic, " on ")
	}
	f := newFinding(severity, id, title, cure, d.odd)
	for _, value := range d.keys {
		who := strings.TrimSpace(brief(d.hosts[value]) + " " + nic)
		if d.isUsual && value == d.usual {
			who = finding.Counted(len(d.hosts[value]), "other host")
		}
		f.Evidence = append(f.Evidence, who+": "+cmp.Or(value, "none"))
	}
	return f
}

// inspected leaves out the hosts that were lost before they said anything.
func (l *leader) inspected() []*host {
	return slices.DeleteFunc(slices.Clone(l.hosts), func(h *host) bool { return len(h.Traits) == 0 })
}

// A job fails or hangs if its ranks differ in one of these.
var sharedSettings = []string{config.EnvProto, config.EnvNet, "NCCL_ALGO", "NCCL_BUFFSIZE"}

func (l *leader) hostDifferences() (found []Finding) {
	hosts, names := l.inspected(), map[string]string{}
	for _, h := range hosts {
		maps.Copy(names, h.Traits)
	}
	for _, name := range sortedKeys(names)[:min(len(names), maxTraits)] {
		var values groups
		for _, h := range hosts {
			values.add(h.Traits[name], h.Name)
		}
		switch d, differs := differ(values); {
		case !differs:
		case slices.Contains([]string{traitRelease, traitLibfabric, traitVerbs}, name):
			found = append(found, d.finding(finding.Warning, "version", "", name, "Install the same release on all hosts"))
		default:
			severity := finding.Warning
			if slices.Contains(sharedSettings, name) {
				severity = finding.Problem
			}
			found = append(found, d.finding(severity, "setting-differs", "", name, "Give all hosts the same value. 'weft env' on a host says where its value comes from"))
		}
	}
	return found
}

func (l *leader) nicDifferences() (found []Finding) {
	hosts := l.inspected()
	for at, rail := range l.rails {
		var present, mtus, speeds, drivers, firmware groups
		var down, meantUp []string
		fastest, mbps := 0, map[string]int{}
		for _, h := range hosts {
			i := slices.IndexFunc(h.NICs, func(n NIC) bool { return n.Rail == at })
			if i < 0 {
				present.add(notInUse, h.Name)
				if _, isDown := h.Down[rail.name]; isDown {
					down = append(down, h.Name)
				}
				if h.Down[rail.name] {
					meantUp = append(meantUp, h.Name)
				}
				continue
			}
			nic := h.NICs[i]
			present.add("in use", h.Name)
			drivers.add(nic.Driver, h.Name)
			firmware.add(nic.Firmware, h.Name)
			if nic.MTU > 0 {
				mtus.add(fmt.Sprint("MTU ", nic.MTU), h.Name)
			}
			if nic.SpeedMbps > 0 {
				speed := rate(float64(nic.SpeedMbps) / 1000)
				speeds.add(speed, h.Name)
				fastest, mbps[speed] = max(fastest, nic.SpeedMbps), nic.SpeedMbps
			}
		}
		if d, differs := differ(present); differs {
			if d.isUsual { // a port that most hosts leave unplugged may be a spare
				down = meantUp
			}
			found = append(found, railCount(d, rail, down))
		}
		if d, differs := differ(speeds); differs {
			found = append(found, linkSpeed(d, rail, mbps, fastest))
		}
		if d, differs := differ(mtus); differs {
			found = append(found, d.finding(problemIf(d.isUsual), "mtu", rail.name, "the MTU", "Give these interfaces the same MTU; a connection uses the smaller of its two ends"))
		}
		if d, differs := differ(drivers); differs {
			found = append(found, d.finding(finding.Warning, "driver", rail.name, "the driver", "Install the same driver on all hosts"))
		}
		if d, differs := differ(firmware); differs {
			found = append(found, d.finding(finding.Warning, "firmware", rail.name, "the firmware", "Install the same firmware on all NICs of a kind"))
		}
	}
	return found
}

const notInUse = "not in use"

func problemIf(holds bool) finding.Severity {
	if holds {
		return finding.Problem
	}
	return finding.Warning
}

// railCount blames the hosts that lack a NIC which most have, or else those on which it is down.
func railCount(d difference, r rail, down []string) Finding {
	isMissing := d.isUsual && d.usual != notInUse
	if !isMissing && len(down) > 0 {
		isMissing, d.isUsual, d.odd = true, false, down
	}
	f := d.finding(problemIf(isMissing), "rail-count", r.name, "", "Run weft doctor on a host that lacks it, to see what it leaves out and why")
	switch f.Title = "the hosts differ in their number of rails"; {
	case isMissing:
		f.Title = fmt.Sprintf("%s %s: the NIC is missing or down", brief(d.odd), r.name)
	case d.isUsual:
		f.Title = fmt.Sprintf("%s %s: most hosts have no such NIC", brief(d.odd), r.name)
		f.Cure = "Leave it out with " + config.EnvInterfaces + " or " + config.EnvIBHCA + ", or see why the others lack it"
	}
	return f
}

// linkSpeed blames the NICs that are slower than most. Where no speed is the usual one, it blames all but the fastest.
func linkSpeed(d difference, r rail, mbps map[string]int, due int) Finding {
	if d.isUsual {
		due = mbps[d.usual]
	}
	var slower []string
	for _, speed := range d.keys {
		if mbps[speed] < due {
			slower = append(slower, d.hosts[speed]...)
		}
	}
	if slower != nil {
		d.odd = slower
	}
	return d.finding(problemIf(slower != nil), "link-speed", r.name, "the link's speed",
		"Check the cable, the transceiver and the switch port's settings of the slower NICs")
}

func rate(gbps float64) string {
	if gbps < 0.9995 {
		return fmt.Sprintf("%.3g Mb/s", gbps*1000)
	} else if gbps < 999.5 {
		return fmt.Sprintf("%.3g Gb/s", gbps)
	}
	return fmt.Sprintf("%.0f Gb/s", gbps)
}
