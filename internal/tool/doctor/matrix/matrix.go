// Package matrix tries every pair of rails between two hosts, and reports what is wrong.
package matrix

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"weft/internal/config"
	"weft/internal/tool/bench"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// stepMargin lets the plugin give up first, as it can say why.
const stepMargin = 2 * time.Second

// Overrides are the settings under which no rail can stand in for another, and a dead pair fails soon.
func Overrides(timeout time.Duration) []string {
	return []string{
		config.EnvFailover + "=0", config.EnvRails + "=none",
		config.EnvConnectTimeout + "=" + timeout.String(), config.EnvOutageTimeout + "=" + timeout.String(),
	}
}

// Prepare returns this host's part, from a check under Overrides.
func Prepare(options bench.Options, facts probe.Facts, report doctor.Report, timeout time.Duration) (bench.Trial, error) {
	weft := facts.Weft
	if len(weft.Devices) == 0 {
		return bench.Trial{}, fmt.Errorf("weft has no rail to try: %s. See 'weft doctor'", cmp.Or(weft.Error, strings.Join(weft.Warnings, "; ")))
	}
	options.Libraries = []string{weft.Path}
	pairTest := bench.Trial{Options: options, Inventory: bench.Inventory{Host: facts.Host}, StepLimit: 2*timeout + stepMargin}
	for _, device := range weft.Devices {
		rail := bench.Rail{Name: device.Name, Environ: keepBackend(weft)}
		if at := slices.IndexFunc(report.Rails, func(r doctor.Rail) bool { return r.Name == device.Name }); at >= 0 {
			known := report.Rails[at]
			if rail.Address, rail.MTU = known.Address, known.MTU; !known.RDMA {
				// The control channel goes with it, or a dead first interface would fail every pair.
				rail.Environ = append(rail.Environ, config.EnvInterfaces+"=="+known.Name)
			}
		}
		pairTest.Rails = append(pairTest.Rails, rail)
	}
	return pairTest, nil
}

// keepBackend forbids TCP behind RDMA, which would carry the bytes to a peer that has no RDMA.
func keepBackend(weft probe.Plugin) []string {
	if name := weft.Startup.Backend; name == config.BackendIB || name == config.BackendOFI {
		return []string{config.EnvBackend + "=" + string(name)}
	}
	return nil
}

// Report is the result for each pair of rails, and the findings.
type Report struct {
	bench.Pairs
	Findings finding.List `json:"findings"`
}

// NewReport finds what is wrong. Rails at the same place in the two lists are taken to belong together, as NCCL takes them.
func NewReport(pairs bench.Pairs, env config.Lookup) Report {
	report := Report{Pairs: pairs, Findings: finding.List{}}
	crossNIC, _ := env("NCCL_CROSS_NIC")
	if here, there := pairs.Here, pairs.There; len(here.Rails) != len(there.Rails) {
		report.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "rail-count", Title: "the hosts differ in their number of rails",
			Evidence: []string{fmt.Sprintf("%s has %d and %s has %d", here.Host, len(here.Rails), there.Host, len(there.Rails))},
			Cure:     "Run weft doctor on the one with fewer, to see what it leaves out and why",
		})
	}
	for i, row := range pairs.Results {
		for j, result := range row {
			ours, theirs := pairs.Here.Rails[i], pairs.There.Rails[j]
			if !result.Reachable || result.Error != "" {
				f := failure(result, i == j, crossNIC == "0")
				f.Evidence = []string{fmt.Sprintf("%s to %s: %s", ours.Name, theirs.Name, result.Error)}
				report.Findings.Add(f)
			}
			if result.Detour != "" {
				f := detour(i == j)
				f.Evidence = []string{fmt.Sprintf("%s to %s: %s", ours.Name, theirs.Name, result.Detour)}
				report.Findings.Add(f)
			}
			if i == j && ours.MTU != theirs.MTU && ours.MTU > 0 && theirs.MTU > 0 {
				report.Findings.Add(finding.Finding{
					Severity: finding.Warning, ID: "mtu", Title: "the two ends of a rail differ in MTU",
					Evidence: []string{fmt.Sprintf("%s of %s has %d, %s of %s has %d", ours.Name, pairs.Here.Host, ours.MTU, theirs.Name, pairs.There.Host, theirs.MTU)},
					Cure:     "Give both interfaces the same MTU; connections use the smaller",
				})
			}
		}
	}
	return report
}

func failure(result bench.PairResult, sameRail, keepsToRails bool) finding.Finding {
	switch {
	case result.Untried:
		return finding.Finding{
			Severity: finding.Problem, ID: "untried", Title: "the process that was to try a pair did not start",
			Cure: "Run weft doctor on both hosts, and try again when they are idle",
		}
	case result.Reachable:
		return finding.Finding{Severity: finding.Warning, ID: "closing", Title: "a pair carried its data, but did not close cleanly", Cure: "Run weft check on both hosts"}
	case result.Latency > 0:
		return finding.Finding{
			Severity: finding.Problem, ID: "large-messages", Title: "small messages pass, but large ones do not",
			Cure: "Check that every switch and router between the two takes the interfaces' MTU",
		}
	case sameRail:
		return finding.Finding{
			Severity: finding.Problem, ID: "unreachable", Title: "a rail does not reach its counterpart",
			Cure: "Check its cable, addresses, routes and firewall, or leave it out on every host",
		}
	case keepsToRails:
		return finding.Finding{
			Severity: finding.Note, ID: "cross-rail", Title: "some rails do not reach the other host's other rails",
			Cure: "Keep NCCL_CROSS_NIC=0, which holds rings and trees to one rail",
		}
	}
	return finding.Finding{
		Severity: finding.Problem, ID: "cross-rail", Title: "some rails do not reach the other host's other rails",
		Cure: "Route between the rails or, if they are apart by design, set NCCL_CROSS_NIC=0",
	}
}

func detour(sameRail bool) finding.Finding {
	if sameRail {
		return finding.Finding{
			Severity: finding.Warning, ID: "detour", Title: "a rail reaches its counterpart only through another NIC",
			Cure: "Check its cable and addresses, or give it a routing rule for its source address",
		}
	}
	return finding.Finding{
		Severity: finding.Note, ID: "cross-detour", Title: "some rails reach the other host's other rails only through another NIC",
		Cure: "Nothing, if each rail has its own subnet by design: a job takes the pairs that share one",
	}
}
