// Package matrix shows a check of two hosts as a table, with a cell for each pair of rails.
package matrix

import (
	"fmt"
	"net/netip"
	"slices"

	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

// Report is the result for each pair of rails, and the findings.
type Report struct {
	Here     Host         `json:"here"`
	There    Host         `json:"there"`
	Results  [][]Result   `json:"results"` // by the rail here, then the rail there
	Findings finding.List `json:"findings"`
}

// Host is one of the two.
type Host struct {
	Host  string `json:"host"`
	Rails []Rail `json:"rails"`
}

// Rail is one of a host's NICs.
type Rail struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	MTU     int    `json:"mtu"` // 0 if unknown
}

// Result is what two rails achieved in their last trial.
type Result struct {
	Outcome   judge.Outcome `json:"outcome"`
	Reachable bool          `json:"reachable"`
	Untried   bool          `json:"untried,omitzero"`
	Latency   float64       `json:"latency_us,omitzero"`
	// Bandwidth is that of the slower direction.
	Bandwidth float64 `json:"bandwidth_gb_per_s,omitzero"`
	Error     string  `json:"error,omitzero"`
	// Detour says which other NICs carried the bytes. There are no figures then.
	Detour string `json:"detour,omitzero"`
}

// NewReport takes the report of a cluster of two.
func NewReport(check cluster.Report) Report {
	r := Report{Here: newHost(check.Hosts[0]), There: newHost(check.Hosts[1]), Findings: check.FindingList()}
	for range r.Here.Rails {
		r.Results = append(r.Results, slices.Repeat([]Result{{Outcome: judge.Untried, Untried: true}}, len(r.There.Rails)))
	}
	for _, link := range check.Links {
		if link.A.Host != r.Here.Host {
			link.A, link.B, link.AToB, link.BToA = link.B, link.A, link.BToA, link.AToB
		}
		r.Results[r.Here.index(link.A.NIC)][r.There.index(link.B.NIC)] = newResult(link)
	}
	return r
}

func newHost(h cluster.Host) Host {
	host := Host{Host: h.Name}
	for _, nic := range h.NICs {
		if prefix, err := netip.ParsePrefix(nic.Address); err == nil {
			nic.Address = prefix.Addr().String()
		}
		host.Rails = append(host.Rails, Rail{nic.Name, nic.Address, nic.MTU})
	}
	return host
}

func (h Host) index(nic string) int {
	return slices.IndexFunc(h.Rails, func(r Rail) bool { return r.Name == nic })
}

func newResult(link cluster.Link) Result {
	r := Result{Outcome: link.Outcome, Reachable: link.Error == "", Untried: link.Outcome == judge.Untried, Error: link.Error}
	if link.Outcome == judge.Detour {
		r.Detour = fmt.Sprintf("%v %s", link.A, cluster.DescribeDetour(link.AToB, link.BToA))
	} else {
		r.Latency, r.Bandwidth = link.LatencyMicros, min(link.AToB.Gbps, link.BToA.Gbps)/8
	}
	return r
}
