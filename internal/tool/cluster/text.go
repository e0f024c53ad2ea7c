package cluster

import (
	"fmt"
	"strings"

	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

// Text gives a line for each rail, and then what is wrong.
func (r Report) Text(colour bool) string {
	var out strings.Builder
	fmt.Fprintf(&out, "weft doctor on %s: %s in %s, %.0f s\n\n",
		finding.Counted(len(r.Hosts), "host"), finding.Counted(len(r.Links), "trial"), finding.Counted(r.Rounds, "round"), r.Seconds)
	width := 0
	for _, rail := range r.Rails {
		width = max(width, len(rail.Name))
	}
	for at, rail := range r.Rails {
		out.WriteString(finding.Labelled(fmt.Sprintf("%-*s", width+2, rail.Name), r.describeRail(at)))
	}
	out.WriteString(r.FindingList().Text(colour))
	if len(r.BadHosts) > 0 {
		fmt.Fprintf(&out, "Bad hosts: %s\n", foldHosts(r.BadHosts))
	}
	return out.String()
}

func (r Report) describeRail(at int) string {
	text := finding.Counted(r.Rails[at].NICs, "NIC")
	if typical := r.Rails[at].TypicalGbps; typical > 0 {
		text += ", typically " + rate(typical)
	}
	if r.Rails[at].Direct {
		text += ". There is no switch, so each was tried only with the other end of its cable"
	}
	var unsure []string
	for _, h := range r.Hosts {
		for _, nic := range h.NICs {
			if nic.Rail == at && nic.Outcome == judge.Unsure {
				unsure = append(unsure, h.Name)
			}
		}
	}
	if unsure != nil {
		text += ". For lack of CPU, the speed was not judged on " + brief(unsure)
	}
	return text
}

// FindingList returns the findings without their hosts.
func (r Report) FindingList() finding.List {
	list := finding.List{}
	for _, f := range r.Findings {
		list = append(list, f.Finding)
	}
	return list
}
