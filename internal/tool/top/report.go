// Package top gathers the snapshots of running processes, and turns them into rates,
// the processes that hold the job up, and a screen of text.
package top

import (
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/internal/verdict"
	"weft/internal/wire"
)

// Report is one frame of weft top, and the form in which snapshots are saved.
type Report struct {
	Blockers  []monitor.Verdict  `json:"findings"`
	Snapshots []monitor.Snapshot `json:"snapshots"`
	Slow      slow.Report        `json:"slow,omitzero"`
	// Notes say why some of the job may be missing.
	Notes []string `json:"notes,omitempty"`

	jobs                     []job
	minWait                  time.Duration
	showsNetwork, showsCalls bool
}

// NewReport follows, job by job, the waits that have lasted minWait or longer.
func NewReport(snapshots []monitor.Snapshot, minWait time.Duration) Report {
	r := Report{Blockers: []monitor.Verdict{}, Snapshots: append([]monitor.Snapshot{}, snapshots...), jobs: splitJobs(snapshots), minWait: minWait}
	r.showsCalls = slices.ContainsFunc(snapshots, func(s monitor.Snapshot) bool { return len(s.Communicators) > 0 })
	r.showsNetwork = !r.showsCalls || slices.ContainsFunc(snapshots, usesNetwork)
	for i := range r.jobs {
		j := &r.jobs[i]
		j.placeStopped()
		j.verdicts, j.slow = verdictsOf(j.snapshots, minWait), slow.Find(j.snapshots)
		if r.Slow.IsZero() {
			r.Slow = j.slow
		}
		for _, v := range j.verdicts {
			if v.Job = ""; j.named || len(r.jobs) > 1 {
				v.Job = j.name
			}
			r.Blockers = append(r.Blockers, v)
		}
	}
	return r
}

// verdictsOf prefers what the job has reported itself to a wait that leads out of these snapshots.
func verdictsOf(snapshots []monitor.Snapshot, minWait time.Duration) []monitor.Verdict {
	found := verdict.Of(snapshots, minWait)
	if slices.ContainsFunc(found, func(v monitor.Verdict) bool { return v.Cause != monitor.CauseMissing }) {
		return found
	}
	for _, s := range snapshots {
		var reported []monitor.Verdict
		for _, v := range s.Verdicts {
			if v.Cause != monitor.CauseMissing && (len(found) > 0 || v.Seconds >= minWait.Seconds()) {
				v.Summary, v.Chain = "The job has reported: "+v.Summary, []wire.Process{}
				reported = append(reported, v)
			}
		}
		if reported != nil {
			return reported
		}
	}
	return found
}

// source is one copy of the library.
type source struct {
	process wire.Process
	copy    string
}

func sourceOf(s *monitor.Snapshot) source { return source{s.Process, s.Copy} }

// SetRates fills in the rates of later from what has moved since earlier.
func SetRates(earlier, later []monitor.Snapshot) {
	type key struct {
		source
		rail string
		peer wire.Process
	}
	times, flows := map[source]time.Time{}, map[key]monitor.Flow{}
	for _, s := range earlier {
		if s.State == monitor.Running {
			times[sourceOf(&s)] = s.Time
		}
		for _, flow := range s.Flows {
			flows[key{sourceOf(&s), flow.Rail, flow.Peer}] = flow
		}
	}
	for _, s := range later {
		then, known := times[sourceOf(&s)]
		seconds := s.Time.Sub(then).Seconds()
		for i := 0; known && seconds > 0 && i < len(s.Flows); i++ {
			flow := &s.Flows[i]
			was := flows[key{sourceOf(&s), flow.Rail, flow.Peer}]
			flow.SendRate = float64(flow.Sent-min(was.Sent, flow.Sent)) / seconds
			flow.ReceiveRate = float64(flow.Received-min(was.Received, flow.Received)) / seconds
		}
	}
}
