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
)

// table lines up rows whose cells are parted by tabs. With no rows it is empty.
func table(heading string, rows []string) []string {
	if len(rows) == 0 {
		return nil
	}
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, heading, "\n", strings.Join(rows, "\n"))
	columns.Flush()
	return strings.Split(text.String(), "\n")
}

// ranked is a row, and how much it deserves a place on a small screen.
type ranked struct {
	weight float64
	row    string
}

func heaviestFirst(all []ranked) (rows []string) {
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Compare(b.weight, a.weight) })
	for _, r := range all {
		rows = append(rows, r.row)
	}
	return rows
}

func (r Report) processTable() []string {
	var rows []ranked
	for _, s := range r.Snapshots {
		if s.State != monitor.Running {
			rows = append(rows, ranked{1, fmt.Sprintf("%v\t%s\t-\t-\t-\t-", s.Process, s.State)})
			continue
		}
		var sum monitor.Flow
		for _, flow := range s.Flows {
			addFlow(&sum, flow)
		}
		rows = append(rows, ranked{0, fmt.Sprintf("%v\t%s\t%d\t%d\t%d\t%d", s.Process, s.State, s.Comms, sum.Failovers, s.Stalls, s.Errors)})
	}
	return table("PROCESS\tSTATE\tCOMMS\tFAILOVERS\tSTALLS\tERRORS", heaviestFirst(rows))
}

// waitTable shows each process's oldest request, and any other wait that is long.
func (r Report) waitTable() []string {
	var rows []ranked
	for _, s := range r.Snapshots {
		// With a row for each, the screen does not jump as requests come and go.
		if len(s.Waits) == 0 && s.State == monitor.Running {
			rows = append(rows, ranked{0, brief(s.Process) + "\t-\t0\tnobody"})
		}
		for i, w := range s.Waits {
			if i == 0 || w.Seconds >= r.minWait.Seconds() {
				rows = append(rows, ranked{w.Seconds, fmt.Sprintf("%s\t%s\t%d\t%s %s", brief(s.Process), age(w.Seconds), w.Count, brief(w.Peer), request(w))})
			}
		}
	}
	return table("PROCESS\tOLDEST\tOPEN\tWAITS FOR", heaviestFirst(rows))
}

const flowHeading = "SEND/s\tRECV/s\tSENT\tRECEIVED"

func flowCells(f monitor.Flow) string {
	return strings.Join([]string{size(f.SendRate), size(f.ReceiveRate), size(float64(f.Sent)), size(float64(f.Received))}, "\t")
}

func addFlow(sum *monitor.Flow, f monitor.Flow) {
	sum.Sent, sum.Received, sum.Failovers = sum.Sent+f.Sent, sum.Received+f.Received, sum.Failovers+f.Failovers
	sum.SendRate, sum.ReceiveRate = sum.SendRate+f.SendRate, sum.ReceiveRate+f.ReceiveRate
}

func (r Report) peerTable() []string {
	var rows []ranked
	for _, s := range r.Snapshots {
		for _, f := range s.Flows {
			// Busy rows come first, but keep their order from frame to frame.
			rows = append(rows, ranked{min(f.SendRate+f.ReceiveRate, 1), strings.Join([]string{brief(s.Process), f.Rail, brief(f.Peer), flowCells(f)}, "\t")})
		}
	}
	return table("PROCESS\tRAIL\tPEER\t"+flowHeading, heaviestFirst(rows))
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
	for _, s := range r.Snapshots {
		for _, seen := range s.Rails {
			rail := find(s.Process.Host, seen.Name)
			rail.Watched, rail.LinkDown = rail.Watched || seen.Watched, rail.LinkDown || seen.LinkDown
			rail.FailedRoutes = append(rail.FailedRoutes, seen.FailedRoutes...)
			rail.SlowRoutes = append(rail.SlowRoutes, seen.SlowRoutes...)
			rail.standsOut = r.Slow.Link.Health(slow.End{Host: s.Process.Host, Rail: seen.Name})
			rail.errors = max(rail.errors, seen.NIC.Recent.TotalErrors())
		}
		for _, flow := range s.Flows {
			addFlow(&find(s.Process.Host, flow.Rail).sum, flow)
		}
	}
	var rows []ranked
	for _, key := range slices.Sorted(maps.Keys(rails)) {
		rail := rails[key]
		health, weight := rail.health()
		rows = append(rows, ranked{weight, fmt.Sprintf("%s\t%s\t%d\t%s", key, flowCells(rail.sum), rail.sum.Failovers, health)})
	}
	return table("HOST\tRAIL\t"+flowHeading+"\tFAILOVERS\tHEALTH", heaviestFirst(rows))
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
	var rows []ranked
	for _, s := range r.Snapshots {
		if s.Problem != "" {
			rows = append(rows, ranked{float64(s.Time.UnixMicro()), fmt.Sprintf("%s %s: %s", clock(s.Time), brief(s.Process), s.Problem)})
		}
		for _, n := range s.Recent {
			rows = append(rows, ranked{float64(n.Time.UnixMicro()), fmt.Sprintf("%s %s, %s: %s", clock(n.Time), brief(s.Process), n.Kind, n.Message)})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	return append([]string{"LATEST WARNINGS"}, heaviestFirst(rows)...)
}

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }
