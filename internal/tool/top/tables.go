package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/internal/verdict"
)

// table has rows whose cells are parted by tabs.
type table struct {
	heading string
	rows    []ranked
}

// ranked is a row, and how much it deserves a place on a small screen.
type ranked struct {
	weight float64
	row    string
}

func (t *table) add(weight float64, format string, args ...any) {
	t.rows = append(t.rows, ranked{weight, fmt.Sprintf(format, args...)})
}

// lines has the heaviest rows first. With no rows it is empty.
func (t table) lines() []string {
	if len(t.rows) == 0 {
		return nil
	}
	slices.SortStableFunc(t.rows, func(a, b ranked) int { return cmp.Compare(b.weight, a.weight) })
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, t.heading)
	for _, r := range t.rows {
		fmt.Fprint(columns, "\n", r.row)
	}
	columns.Flush()
	return strings.Split(text.String(), "\n")
}

// perJob makes one table of all jobs' rows. Where there are several jobs, each row names its own.
func (r Report) perJob(tableOf func(*job) table) []string {
	var all table
	for i := range r.jobs {
		t := tableOf(&r.jobs[i])
		if len(r.jobs) == 1 {
			return t.lines()
		}
		all.heading = "JOB\t" + t.heading
		for _, row := range t.rows {
			all.add(row.weight, "%.32s\t%s", r.jobs[i].name, row.row)
		}
	}
	return all.lines()
}

// usesNetwork is false for a process that has loaded only the profiler.
func usesNetwork(s monitor.Snapshot) bool {
	return len(s.Rails)+len(s.Flows)+len(s.Waits) > 0 || s.Errors > 0
}

func (r Report) processTable(j *job) table {
	t := table{heading: "PROCESS\tSTATE"}
	if r.showsNetwork {
		t.heading += "\tCOMMS\tFAILOVERS\tSTALLS\tERRORS"
	}
	if r.showsCalls {
		t.heading += "\tLAST CALL"
	}
	for _, s := range j.snapshots {
		row, weight := fmt.Sprintf("%v\t%s", s.Process, s.State), 0.0
		if s.State != monitor.Running {
			weight = 2
		}
		if slices.ContainsFunc(j.verdicts, func(v monitor.Verdict) bool { return v.Process == s.Process }) {
			weight += 4
		}
		switch {
		case r.showsNetwork && s.State == monitor.Running && (usesNetwork(s) || !r.showsCalls):
			var sum monitor.Flow
			for _, flow := range s.Flows {
				addFlow(&sum, flow)
			}
			row += fmt.Sprintf("\t%d\t%d\t%d\t%d", s.Comms, sum.Failovers, s.Stalls, s.Errors)
			weight += float64(min(sum.Failovers|s.Stalls|s.Errors, 1))
		case r.showsNetwork:
			row += "\t-\t-\t-\t-"
		}
		if call, communicator := s.LastCall(); communicator != "" {
			row += fmt.Sprintf("\t%s in %s, %s ago", call.Title(), verdict.ShortID(communicator), age(call.Age))
		} else if r.showsCalls {
			row += "\t-"
		}
		t.add(weight, "%s", row)
	}
	return t
}

// waitTable shows each process's oldest request, and any other wait that is long.
func (r Report) waitTable(j *job) table {
	t := table{heading: "PROCESS\tOLDEST\tOPEN\tWAITS FOR"}
	idle := "nobody"
	if r.showsCalls {
		idle = "nobody on the network"
	}
	for _, s := range j.snapshots {
		// With a row for each, the screen does not jump as requests come and go.
		if len(s.Waits) == 0 && s.State == monitor.Running && usesNetwork(s) {
			t.add(0, "%s\t-\t0\t%s", brief(s.Process), idle)
		}
		for i, w := range s.Waits {
			if i == 0 || w.Seconds >= r.minWait.Seconds() {
				t.add(w.Seconds, "%s\t%s\t%d\t%s %s", brief(s.Process), age(w.Seconds), w.Count, brief(w.Peer), request(w))
			}
		}
	}
	return t
}

const flowHeading = "SEND/s\tRECV/s\tSENT\tRECEIVED"

func flowCells(f monitor.Flow) string {
	return strings.Join([]string{size(f.SendRate), size(f.ReceiveRate), size(float64(f.Sent)), size(float64(f.Received))}, "\t")
}

func addFlow(sum *monitor.Flow, f monitor.Flow) {
	sum.Sent, sum.Received, sum.Failovers = sum.Sent+f.Sent, sum.Received+f.Received, sum.Failovers+f.Failovers
	sum.SendRate, sum.ReceiveRate = sum.SendRate+f.SendRate, sum.ReceiveRate+f.ReceiveRate
}

func (j *job) peerTable() table {
	t := table{heading: "PROCESS\tRAIL\tPEER\t" + flowHeading}
	for _, s := range j.snapshots {
		for _, f := range s.Flows {
			// Busy rows come first, but keep their order from frame to frame.
			t.add(min(f.SendRate+f.ReceiveRate, 1), "%s\t%s\t%s\t%s", brief(s.Process), f.Rail, cmp.Or(brief(f.Peer), "all"), flowCells(f))
		}
	}
	return t
}

// hostRail is a rail as all the processes of its host see it.
type hostRail struct {
	monitor.Rail
	sum monitor.Flow
	// standsOut is empty unless the rail is slow or lossy beside its peers.
	standsOut string
	errors    uint64
}

func (r Report) railTable() []string {
	rails := map[string]*hostRail{}
	find := func(host, name string) *hostRail {
		key := host + "\t" + name
		rails[key] = cmp.Or(rails[key], &hostRail{})
		return rails[key]
	}
	slowJobs := slices.DeleteFunc(slices.Clone(r.jobs), func(j job) bool { return j.slow.Link == nil })
	for _, s := range r.Snapshots {
		for _, seen := range s.Rails {
			rail := find(s.Process.Host, seen.Name)
			rail.Watched, rail.LinkDown = rail.Watched || seen.Watched, rail.LinkDown || seen.LinkDown
			rail.FailedRoutes = append(rail.FailedRoutes, seen.FailedRoutes...)
			rail.SlowRoutes = append(rail.SlowRoutes, seen.SlowRoutes...)
			for _, j := range slowJobs {
				rail.standsOut = cmp.Or(rail.standsOut, j.slow.Link.Health(slow.End{Host: s.Process.Host, Rail: seen.Name}))
			}
			rail.errors = max(rail.errors, seen.NIC.Recent.TotalErrors())
		}
		for _, flow := range s.Flows {
			addFlow(&find(s.Process.Host, flow.Rail).sum, flow)
		}
	}
	t := table{heading: "HOST\tRAIL\t" + flowHeading + "\tFAILOVERS\tHEALTH"}
	for _, key := range slices.Sorted(maps.Keys(rails)) {
		rail := rails[key]
		health, weight := rail.health()
		t.add(weight, "%s\t%s\t%d\t%s", key, flowCells(rail.sum), rail.sum.Failovers, health)
	}
	return t.lines()
}

func (r *hostRail) health() (_ string, weight float64) {
	switch {
	case r.LinkDown:
		return "link down", 3
	case len(r.FailedRoutes) > 0:
		return "lost " + firstAndCount(r.FailedRoutes), 2
	case len(r.SlowRoutes) > 0:
		return "slow to " + firstAndCount(r.SlowRoutes), 1
	case r.standsOut != "":
		return r.standsOut, 1
	case r.errors > 0:
		return fmt.Sprint("new errors: ", r.errors), 0.5
	case !r.Watched:
		return "not watched", 0
	}
	return "ok", 0
}

func firstAndCount(routes []string) string {
	if routes = slices.Compact(slices.Sorted(slices.Values(routes))); len(routes) > 1 {
		return fmt.Sprintf("%s and %d more", routes[0], len(routes)-1)
	}
	return routes[0]
}

// notices lists the latest warnings, newest first.
func (r Report) notices() []string {
	t := table{heading: "LATEST WARNINGS"}
	for _, s := range r.Snapshots {
		if s.Problem != "" {
			t.add(float64(s.Time.UnixMicro()), "%s %s: %s", clock(s.Time), brief(s.Process), s.Problem)
		}
		for _, n := range s.Recent {
			t.add(float64(n.Time.UnixMicro()), "%s %s, %s: %s", clock(n.Time), brief(s.Process), n.Kind, n.Message)
		}
	}
	return t.lines()
}

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }
