package top

import (
	"encoding/json"
	"io"
	"maps"
	"slices"

	"weft/internal/config"
	"weft/internal/monitor"
	"weft/internal/verdict"
)

// maxProcesses bounds the snapshots that are kept.
const maxProcesses = 1 << 17

// Saved collects reports from many hosts, and keeps each process's latest snapshot.
// What it cannot use goes into the notes, so that one bad host costs only its own part.
type Saved struct {
	Notes
	// Reports counts those that were read.
	Reports int

	latest map[source]monitor.Snapshot
}

// savedObject is any JSON object in the input.
type savedObject struct {
	Snapshots []monitor.Snapshot `json:"snapshots"`
	piece
	Kind string `json:"kind"` // of an event
}

// Read takes in what weft top --json printed, on any number of hosts.
func (s *Saved) Read(name string, from io.Reader) {
	var input mixed
	objects, nextPiece := 0, map[string]int{}
	input.found = func(text []byte) {
		objects++
		var o savedObject
		switch err := json.Unmarshal(text, &o); {
		case err != nil:
			s.Add(name, "skipped a damaged report: %v", err)
		case o.Snapshots != nil:
			s.add(name, o.Snapshots)
		case o.Report != "" && o.Number == nextPiece[o.Report]:
			nextPiece[o.Report]++
			if input.add(o.Report, []byte(o.Text)); input.open[o.Report] == nil {
				delete(nextPiece, o.Report)
			}
		case o.Report != "": // an earlier piece is lost, so its report stays unfinished
			if input.open[o.Report] == nil {
				input.open[o.Report], nextPiece[o.Report] = &object{}, -1
			}
		case o.Kind != "":
			s.Add(name, "skipped a line of an event log; give weft top the log's folder")
		default:
			s.Add(name, "skipped JSON that is not the output of 'weft top --once --json'")
		}
	}
	if err := input.read(config.Decode(from)); err != nil {
		s.Add(name, "skipped the rest: %v", err)
	} else if objects+input.cutShort+input.noiseLines == 0 {
		s.Add(name, "skipped, as it is empty")
	}
	if input.cutShort > 0 {
		s.Add(name, "skipped %s cut short", verdict.Counted(input.cutShort, "report that is", "reports that are"))
	}
	if input.noiseLines > 0 {
		s.Add(name, "skipped %s not the output of 'weft top --once --json', from %s", verdict.Counted(input.noiseLines, "line that is", "lines that are"), config.Quote(input.noise))
	}
	if input.lostStart {
		s.Add(name, "a report lacks its start. pdsh keeps only the last 128 KiB of a line, so have it run 'weft top --once --json | fold -w 60000'")
	}
	if input.prefix != "" {
		s.Add(name, "skipped line prefixes such as %s", config.Quote(input.prefix))
	} else if input.cutShort > 0 && input.noiseLines > 0 {
		s.Add(name, "if a launcher has mixed the hosts' lines, have it label them: srun --label, mpirun --tag-output")
	}
}

func (s *Saved) add(name string, snapshots []monitor.Snapshot) {
	if s.latest == nil {
		s.latest = map[source]monitor.Snapshot{}
	}
	usable := len(snapshots) == 0
	for _, snapshot := range snapshots {
		if err := snapshot.Clean(); err != nil {
			s.Add(name, "skipped %v: %v", snapshot.Process.Clean(), err)
			continue
		}
		usable = true
		switch before, known := s.latest[sourceOf(&snapshot)]; {
		case !known && len(s.latest) == maxProcesses:
			s.Add(name, "skipped a process, as weft top takes at most %d", maxProcesses)
		case !snapshot.Time.Before(before.Time):
			s.latest[sourceOf(&snapshot)] = snapshot
		}
	}
	if usable {
		s.Reports++
	}
}

// Snapshots lists what was read, by rank.
func (s *Saved) Snapshots() []monitor.Snapshot {
	return slices.SortedFunc(maps.Values(s.latest), func(a, b monitor.Snapshot) int { return a.Process.Compare(b.Process) })
}
