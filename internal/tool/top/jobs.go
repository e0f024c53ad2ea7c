package top

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/internal/wire"
)

// job is the processes that belong together.
type job struct {
	// name is the launcher's, or else names the first process.
	name      string
	named     bool
	snapshots []monitor.Snapshot
	verdicts  []monitor.Verdict
	slow      slow.Report
}

// tie is something that only the processes of one job have in common.
type tie struct {
	process, communicator, job string
	uid                        int
}

func tiesOf(s *monitor.Snapshot, visit func(tie)) {
	peer := func(p wire.Process) {
		if p.ID != "" {
			visit(tie{process: p.ID})
		}
	}
	visit(tie{process: s.Process.ID})
	if s.Job != "" {
		visit(tie{job: s.Job, uid: s.UID})
	}
	for i := range s.Communicators {
		if c := &s.Communicators[i]; c.Size > 1 {
			visit(tie{communicator: c.ID})
		}
	}
	for i := range s.Flows {
		peer(s.Flows[i].Peer)
	}
	for i := range s.Waits {
		peer(s.Waits[i].Peer)
	}
}

// tied groups the snapshots that ties connect, in their order.
func tied(snapshots []monitor.Snapshot) (groups [][]monitor.Snapshot) {
	leader, holder := make([]int, len(snapshots)), map[tie]int{}
	find := func(i int) int {
		for leader[i] != i {
			leader[i], i = leader[leader[i]], leader[leader[i]]
		}
		return i
	}
	for i := range snapshots {
		leader[i] = i
		tiesOf(&snapshots[i], func(t tie) {
			if other, held := holder[t]; held {
				leader[find(i)] = find(other)
			} else {
				holder[t] = i
			}
		})
	}
	return groupBy(snapshots, func(s monitor.Snapshot) int { return find(holder[tie{process: s.Process.ID}]) })
}

// party is a group of snapshots on its way to being a job.
type party struct {
	snapshots    []monitor.Snapshot
	name         string
	hosts, ranks map[string]bool
	// whole says that all of its running processes would be tied to it.
	whole, runs bool
}

func newParty(snapshots []monitor.Snapshot) *party {
	p := &party{hosts: map[string]bool{}, ranks: map[string]bool{}}
	p.add(snapshots)
	return p
}

func (p *party) add(snapshots []monitor.Snapshot) {
	p.snapshots = append(p.snapshots, snapshots...)
	for _, s := range snapshots {
		p.name, p.hosts[s.Process.Host], p.ranks[s.Process.Rank] = cmp.Or(p.name, s.Job), true, true
		p.whole, p.runs = p.whole || s.Job != "" || len(s.Communicators) > 0, p.runs || s.State == monitor.Running
	}
}

// mayTake is false where something shows that other is of another job.
func (p *party) mayTake(other *party) bool {
	mine, theirs := p.snapshots[0].UID, other.snapshots[0].UID
	if p.whole && other.runs || mine != theirs && min(mine, theirs) >= 0 {
		return false
	}
	return !slices.ContainsFunc(other.snapshots, func(s monitor.Snapshot) bool { return s.Process.Rank != "" && p.ranks[s.Process.Rank] })
}

// splitJobs sorts snapshots into jobs. A stopped process says nothing of its job, and release 0.2.0
// named none. Such processes join the job that lacks their ranks, on their own host if there is one.
func splitJobs(snapshots []monitor.Snapshot) (jobs []job) {
	const mostTried = 256 // so that the work stays linear
	var parties, loose []*party
	for _, group := range tied(snapshots) {
		if p := newParty(group); p.whole {
			parties = append(parties, p)
		} else {
			loose = append(loose, p)
		}
	}
	for _, runs := range []bool{true, false} {
		for _, l := range loose {
			if l.runs != runs {
				continue
			}
			near := parties[:min(len(parties), mostTried)]
			at := slices.IndexFunc(near, func(p *party) bool { return p.hosts[l.snapshots[0].Process.Host] && p.mayTake(l) })
			if at < 0 {
				at = slices.IndexFunc(near, func(p *party) bool { return p.mayTake(l) })
			}
			if at < 0 {
				parties = append(parties, l)
			} else {
				parties[at].add(l.snapshots)
			}
		}
	}
	for _, p := range parties {
		slices.SortStableFunc(p.snapshots, func(a, b monitor.Snapshot) int { return a.Process.Compare(b.Process) })
		first := p.snapshots[0].Process
		jobs = append(jobs, job{name: cmp.Or(p.name, fmt.Sprintf("%s:%d", first.Host, first.PID)), named: p.name != "", snapshots: p.snapshots})
	}
	return jobs
}

// placeStopped puts each process that gave no snapshot into the job's largest communicator,
// if that lacks its rank and numbers all the others as the launcher does.
func (j *job) placeStopped() {
	members := j.members()
	if len(members) == 0 {
		return
	}
	largest, present := slices.MaxFunc(members, func(a, b member) int { return cmp.Compare(a.Size, b.Size) }), map[int]bool{}
	for _, m := range members {
		rank, err := strconv.Atoi(m.process.Rank)
		if err != nil || rank >= largest.Size || m.ID == largest.ID && m.Rank != rank {
			return
		}
		present[rank] = true
	}
	for i := range j.snapshots {
		s := &j.snapshots[i]
		if rank, err := strconv.Atoi(s.Process.Rank); err == nil && s.State != monitor.Running && rank >= 0 && rank < largest.Size && !present[rank] {
			s.Communicators = []monitor.Communicator{{ID: largest.ID, Name: largest.Name, Size: largest.Size, Rank: rank, Hosts: largest.Hosts}}
			present[rank] = true
		}
	}
}
