package story

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"
)

const (
	// startSpread is how far apart the ranks of one run may start.
	startSpread = 10 * time.Minute
	// clockSpread is how far apart two hosts' clocks may be, as with a wrong time zone.
	clockSpread = 15 * time.Hour
)

// Run is one run of one user's job, as far as its processes have logged events.
type Run struct {
	// Name is the job's id. Later runs with the same id add #2, #3 and so on.
	Name      string    `json:"job"`
	UID       int       `json:"uid"`
	Processes int       `json:"processes"`
	Hosts     int       `json:"hosts"`
	First     time.Time `json:"first"`
	Last      time.Time `json:"last"`

	processes []*process
}

// Find lists the runs in folders and files. This user's come first, and of those the latest.
func Find(paths []string, notes Notes) ([]Run, error) {
	s := search{notes: notes, processes: map[identity]*process{}, seen: map[[2]uint64]bool{}}
	for _, path := range paths {
		own := ownFolders(path)
		for _, place := range own {
			if err := s.add(place, 0); err != nil {
				return nil, err
			}
		}
		failed := s.failed
		if err := s.add(path, 0); err != nil {
			return nil, err
		}
		if len(own) > 0 { // then path is another user's
			s.failed = failed
		}
	}
	if len(s.processes) == 0 && s.report != "" {
		s.failed = true
		notes.Add(s.report, "skipped; give saved reports as files, and not by their folder")
	}
	if len(s.processes) == 0 && s.failed {
		return nil, errors.New("no event could be read")
	}
	type key struct {
		owner int
		job   string
	}
	jobs := map[key][]*process{}
	for _, p := range slices.SortedFunc(maps.Values(s.processes), func(a, b *process) int { return cmp.Or(a.started.Compare(b.started), a.Compare(b.Process)) }) {
		jobs[key{p.owner, p.job}] = append(jobs[key{p.owner, p.job}], p)
	}
	var runs []Run
	for _, processes := range jobs {
		for _, part := range splitRuns(processes) {
			runs = append(runs, newRun(part))
		}
	}
	slices.SortFunc(runs, func(a, b Run) int {
		return cmp.Or(a.First.Compare(b.First), cmp.Compare(a.UID, b.UID), cmp.Compare(a.Name, b.Name))
	})
	count := map[string]int{}
	for i, run := range runs {
		if count[run.Name]++; count[run.Name] > 1 {
			runs[i].Name = fmt.Sprint(run.Name, "#", count[run.Name])
		}
	}
	isOthers := func(r Run) int { return min(r.UID^os.Geteuid(), 1) * min(os.Geteuid(), 1) } // all are root's business
	slices.SortStableFunc(runs, func(a, b Run) int { return cmp.Or(cmp.Compare(isOthers(a), isOthers(b)), b.Last.Compare(a.Last)) })
	return runs, nil
}

func newRun(processes []*process) Run {
	r := Run{Name: cmp.Or(processes[0].job, "unnamed"), UID: processes[0].owner, Processes: len(processes), processes: processes}
	r.First = slices.MinFunc(processes, func(a, b *process) int { return a.first.Compare(b.first) }).first
	r.Last = slices.MaxFunc(processes, func(a, b *process) int { return a.last.Compare(b.last) }).last
	hosts := map[string]bool{}
	for _, p := range processes {
		hosts[p.Host] = true
	}
	r.Hosts = len(hosts)
	return r
}

// splitRuns takes the processes of one job in the order of their starts. A job keeps its id when it
// is requeued or restarted, and may have none.
func splitRuns(processes []*process) (runs [][]*process) {
	for len(processes) > 0 {
		end := endOfRun(processes)
		runs, processes = append(runs, processes[:end]), processes[end:]
	}
	return runs
}

func endOfRun(processes []*process) int {
	ofRank, ofHost, last := map[string]int{}, map[string]int{}, processes[0].last
	for i, p := range processes {
		// With no id, a pause is all that there is to go by.
		if pause := p.started.Sub(last); pause > clockSpread || pause > startSpread && p.job == "" {
			return i
		}
		if at, known := ofRank[p.Rank]; known && p.Rank != "" && p.replaces(processes[at]) {
			return widestGap(processes, at, i)
		}
		if at, known := ofHost[p.Host]; known && p.knowsStart && p.started.Sub(processes[at].started) > startSpread && p.replaces(processes[at]) {
			return widestGap(processes, at, i)
		}
		if ofRank[p.Rank], ofHost[p.Host] = i, i; p.last.After(last) {
			last = p.last
		}
	}
	return len(processes)
}

// replaces is false for two processes that ran together, as when one task of the launcher starts several.
func (p *process) replaces(earlier *process) bool {
	if p.knowsStart {
		return p.started.After(earlier.last)
	}
	const together = 5 * time.Second
	return p.first.Sub(earlier.last) > together
}

// widestGap finds where the next run begins, after from and at the latest with to.
func widestGap(processes []*process, from, to int) int {
	gap := func(i int) time.Duration { return processes[i].started.Sub(processes[i-1].started) }
	widest := to
	for i := from + 1; i < to; i++ {
		if gap(i) > gap(widest) {
			widest = i
		}
	}
	return widest
}
