// Package top gathers the snapshots of running processes, and turns them into rates,
// the processes that hold the job up, and a screen of text.
package top

import (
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

	minWait time.Duration
}

// NewReport follows the waits that have lasted minWait or longer.
func NewReport(snapshots []monitor.Snapshot, minWait time.Duration) Report {
	return Report{
		Blockers:  append([]monitor.Verdict{}, verdict.Of(snapshots, minWait)...),
		Snapshots: append([]monitor.Snapshot{}, snapshots...),
		Slow:      slow.Find(snapshots),
		minWait:   minWait,
	}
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
