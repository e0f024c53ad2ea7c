package page

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

var keep = flag.String("keep", "", "a folder in which to keep the pages, to look at them in a browser")

func render(t *testing.T, report cluster.Report) string {
	t.Helper()
	var page strings.Builder
	require.NoError(t, Write(&page, report))
	if *keep != "" {
		require.NoError(t, os.WriteFile(filepath.Join(*keep, strings.ReplaceAll(t.Name(), "/", "-")+".html"), []byte(page.String()), 0o644))
	}
	return page.String()
}

// healthy is a cluster in which each host has met the next few on every rail.
func healthy(hosts, rails, partners int) cluster.Report {
	random := rand.New(rand.NewPCG(1, 2))
	gbps := func() float64 { return 380 + 15*random.Float64() }
	r := cluster.Report{Release: "0.3.0", Started: time.Date(2027, 1, 4, 9, 30, 0, 0, time.UTC), Seconds: 41, Rounds: 2 * partners}
	for rail := range rails {
		r.Rails = append(r.Rails, cluster.Rail{Name: fmt.Sprint("mlx5_", rail), NICs: hosts, TypicalGbps: 385})
	}
	name := func(host int) string { return fmt.Sprintf("node%04d", host) }
	for h := range hosts {
		host := cluster.Host{Name: name(h), State: cluster.Finished}
		for i, rail := range r.Rails {
			host.NICs = append(host.NICs, cluster.NIC{Name: rail.Name, Rail: i, Outcome: judge.Good, SendGbps: gbps(), ReceiveGbps: gbps()})
			for other := h + 1; other < min(hosts, h+1+partners); other++ {
				r.Links = append(r.Links, cluster.Link{
					Round: other - h, A: cluster.End{Host: name(h), NIC: rail.Name}, B: cluster.End{Host: name(other), NIC: rail.Name},
					Outcome: judge.Good, LatencyMicros: 4.2, AToB: judge.Stream{Gbps: gbps()}, BToA: judge.Stream{Gbps: gbps()},
				})
			}
		}
		r.Hosts = append(r.Hosts, host)
	}
	return r
}

// spoil gives a NIC a fault, which shows in its trials and in a finding.
func spoil(r *cluster.Report, host, rail int, outcome judge.Outcome, gbps float64) {
	h := &r.Hosts[host]
	nic := &h.NICs[rail]
	h.Worst, nic.Outcome, nic.SendGbps = finding.Problem, outcome, gbps
	end := cluster.End{Host: h.Name, NIC: nic.Name}
	f := finding.Finding{Severity: finding.Problem, ID: string(outcome), Title: fmt.Sprint(end, ": ", outcome), Cure: "Check its cable and switch port."}
	for i, link := range r.Links {
		if link.A == end || link.B == end {
			r.Links[i].Outcome, r.Links[i].AToB.Gbps = outcome, gbps
			f.Evidence = append(f.Evidence, fmt.Sprintf("%v to %v: %v Gb/s", link.A, link.B, gbps))
		}
	}
	r.Findings, r.BadHosts = append(r.Findings, cluster.Finding{Finding: f, Hosts: []string{h.Name}}), append(r.BadHosts, h.Name)
}

var cellPattern = regexp.MustCompile(`<td class="([^"]*)" title="(\w+ \w+): [^"]*">(?:<b>)?([A-Z?]?)`)

// standingOut returns the NICs whose cells are not plain, each with its classes and letter. It also counts all NICs.
func standingOut(page string) (cells map[string]string, count int) {
	cells, seen := map[string]string{}, map[string]bool{}
	for _, match := range cellPattern.FindAllStringSubmatch(page, -1) {
		if seen[match[2]] = true; match[1] != "full" || match[3] != "" {
			cells[match[2]] = match[1] + " " + match[3]
		}
	}
	return cells, len(seen)
}

func TestOnlyTheFaultyNICsStandOut(t *testing.T) {
	for _, hosts := range []int{2, 64, 1024} {
		t.Run(fmt.Sprint("healthy", hosts), func(t *testing.T) {
			page := render(t, healthy(hosts, 8, 2))
			cells, count := standingOut(page)
			assert.Empty(t, cells)
			assert.Equal(t, 8*hosts, count)
			assert.Contains(t, page, fmt.Sprintf("<h1>%d hosts passed</h1>", hosts))
			assert.NotContains(t, page, "--exclude")
			assert.Less(t, len(page), 1<<20)
		})
		t.Run(fmt.Sprint("faulty", hosts), func(t *testing.T) {
			report, last := healthy(hosts, 8, 2), fmt.Sprintf("node%04d", hosts-1)
			spoil(&report, 0, 3, judge.Slow, 190)
			spoil(&report, hosts-1, 5, judge.Dead, 0)
			report.Hosts[1].NICs[0].ReceiveGbps = 300
			page := render(t, report)

			cells, _ := standingOut(page)
			assert.Equal(t, map[string]string{"node0000 mlx5_3": "low fault S", last + " mlx5_5": "none fault X", "node0001 mlx5_0": "mid "}, cells)
			assert.Regexp(t, fmt.Sprintf(`(?s)<h1>Leave out 2 of %d hosts.*--exclude=node0000,%s<.*node0000 mlx5_3: slow.*<h2>NICs.*▶ %[2]s<`, hosts, last), page)
		})
	}
}

func TestAHostWithNoResultsSaysWhy(t *testing.T) {
	for _, hosts := range []int{4, 200} {
		t.Run(fmt.Sprint(hosts), func(t *testing.T) {
			report := healthy(hosts, 8, 1)
			report.Hosts[1].State, report.Hosts[1].NICs = cluster.Absent, nil
			report.Hosts[2].State = cluster.Lost
			report.Hosts[3].NICs = report.Hosts[3].NICs[1:]
			report.Hosts[3].Worst = finding.Warning
			assert.Regexp(t, `node0001</th>.*never arrived.*\n.*node0002</th>.*died or hung.*\n.*node0003</th><td[^>]*>no NIC<`, render(t, report))
		})
	}
}

func TestTheHeadingFollowsTheWorstFinding(t *testing.T) {
	for severity, heading := range map[finding.Severity]string{
		finding.Problem: "The check of 2 hosts failed", finding.Warning: "No problems on 2 hosts, but 1 warning", finding.Note: "2 hosts passed",
	} {
		report := cluster.Report{Hosts: make([]cluster.Host, 2), Findings: []cluster.Finding{{Finding: finding.Finding{Severity: severity}}}}
		assert.Contains(t, render(t, report), "<h1>"+heading+"</h1>")
	}
}

func TestAllPairsShowAFaultBetweenSwitches(t *testing.T) {
	assert.NotContains(t, render(t, healthy(64, 2, 2)), "Between hosts")

	report := healthy(64, 2, 63)
	for i, link := range report.Links {
		if link.A.Host < "node0016" && link.B.Host >= "node0048" && link.A.NIC == "mlx5_0" {
			report.Links[i].Outcome, report.Links[i].AToB.Gbps = judge.Slow, 100
		}
	}
	page := render(t, report)
	assert.Equal(t, 16*16, strings.Count(page, `<td class="least fault"`))
	assert.Contains(t, page, `title="node0015 mlx5_0 to node0048 mlx5_0: slow. 100 Gb/s"`)
	assert.Contains(t, page, fmt.Sprintf("There are %d more", 16*16-mostTrials))
}

func TestSlowNetworksAreGivenInMegabits(t *testing.T) {
	report := healthy(2, 1, 1)
	assert.Regexp(t, `Typical Gb/s</th><td>385<`, render(t, report))
	report.Rails[0].TypicalGbps = 0.0386
	assert.Regexp(t, `Typical Mb/s</th><td>38.6<`, render(t, report))
}

func TestEveryFaultHasItsOwnLetter(t *testing.T) {
	var letters []string
	for _, fault := range judge.Faults {
		letter := signOf(fault).Letter
		assert.NotEmpty(t, letter, fault)
		assert.False(t, slices.Contains(letters, letter), fault)
		letters = append(letters, letter)
	}
}

func TestAPeersTextStaysText(t *testing.T) {
	const odd = "a\"><em src='//b'>&amp;\u202e\x1b"
	for _, hosts := range []int{3, 200} {
		report := healthy(hosts, 1, 2)
		spoil(&report, 0, 0, judge.Slow, 1)
		report.Release, report.Rails[0].Name, report.BadHosts[0] = odd, odd, odd
		report.Hosts[0].Name, report.Hosts[0].NICs[0].Name, report.Hosts[hosts-1].Name = odd, odd, odd
		report.Findings[0].Finding = finding.Finding{Severity: finding.Problem, ID: odd, Title: odd, Cure: odd, Evidence: slices.Repeat([]string{odd}, 9)}
		link := &report.Links[0]
		link.A, link.Error, link.AToB.LeftBy, link.BToA.ArrivedAt = cluster.End{Host: odd, NIC: odd}, odd, odd, odd

		page := render(t, report)
		assert.NotRegexp(t, "<em|a\">|\u202e|\x1b", page)
		assert.Contains(t, page, "a&#34;&gt;&lt;em src=&#39;//b&#39;&gt;&amp;amp;")
	}
}

func TestThePageLoadsNothing(t *testing.T) {
	assert.NotRegexp(t, `(?i)<script|<link|<img|src=|href=|url\(|@import`, markup+string(style))
	assert.Contains(t, render(t, cluster.Report{}), `content="default-src 'none'`)
}

func TestTheHeadingSaysWhenSpeedsWereNotJudged(t *testing.T) {
	report := healthy(4, 2, 1)
	report.Hosts[1].NICs[0].Outcome = judge.Unsure
	assert.Contains(t, render(t, report), "<h1>No problems on 4 hosts, but the speed of 1 NIC was not judged</h1>")
}

func TestANICWithAnotherMTUStandsOut(t *testing.T) {
	report := healthy(4, 2, 1)
	for _, host := range report.Hosts {
		host.NICs[0].MTU, host.NICs[1].MTU = 1500, 9000
	}
	report.Hosts[2].NICs[1].MTU = 1500
	page := render(t, report)
	cells, _ := standingOut(page)
	assert.Equal(t, map[string]string{"node0002 mlx5_1": "full fault U"}, cells)
	assert.Contains(t, page, "U</b> another MTU than most")
}
