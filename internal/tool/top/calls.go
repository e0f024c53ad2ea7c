package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"weft/internal/monitor"
	"weft/internal/verdict"
	"weft/internal/wire"
)

// member is one rank's record of a communicator.
type member struct {
	*monitor.Communicator
	process wire.Process
	last    monitor.Call
	// unknown is for a process that gave no calls.
	unknown bool
}

func newMember(p wire.Process, c *monitor.Communicator) member {
	return member{Communicator: c, process: p, last: c.LastCall()}
}

func (j *job) members() (all []member) {
	for i := range j.snapshots {
		s := &j.snapshots[i]
		for k := range s.Communicators {
			m := newMember(s.Process, &s.Communicators[k])
			m.unknown = s.State != monitor.Running && s.State != monitor.Exited && !m.Closed
			all = append(all, m)
		}
	}
	return all
}

// position is equal for the ranks of a communicator that have got equally far.
type position struct {
	call                     monitor.Call
	called                   uint64
	entered, closed, unknown bool
}

func (m member) position() position {
	call := monitor.Call{Op: m.last.Op, GPU: m.last.GPU} // sends and receives differ from rank to rank
	if !m.last.IsExchange() {
		call = m.last
		call.Age, call.Order = 0, 0
	}
	return position{call, m.Called, m.Entered != nil, m.Closed, m.unknown}
}

// callTable has a row for each group of ranks whose last call in a communicator is the same.
// The communicators whose ranks differ come first, and in each the smallest group.
func callTable(all []member, minWait time.Duration) table {
	byID := map[string][]member{}
	for _, m := range all {
		byID[m.ID] = append(byID[m.ID], m)
	}
	number := numbering(all)
	t := table{heading: "COMMUNICATOR\tSIZE\tRANKS\tHOSTS\tAGE\tLAST CALL"}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		members := byID[id]
		groups := [][]member{members}
		// Ranks that are making calls are never at the same one, and the rows would jump.
		if newest(members).last.Age >= minWait.Seconds() {
			groups = groupBy(members, member.position)
		}
		slices.SortStableFunc(groups, func(a, b []member) int { return cmp.Compare(len(a), len(b)) })
		weight := float64(min(len(groups), 2)) + float64(members[0].Size)/(1<<30)
		for _, group := range groups {
			var ranks []int
			var hosts []string
			for _, m := range group {
				ranks, hosts = append(ranks, number(m)), append(hosts, m.process.Host)
			}
			t.add(weight, "%s\t%d\t%s\t%s\t%s", group[0].title(), group[0].Size, verdict.Ranges(ranks), hostCount(hosts), callCells(group))
		}
		if absent := absentRanks(members, number); absent != "" {
			t.add(weight, "%s\t%d\t%s\t-\t-\tunknown", members[0].title(), members[0].Size, absent)
		}
	}
	return t
}

// absentRanks lists the ranks that have no record, or only counts them if they are most,
// or if their numbers may not be the launcher's.
func absentRanks(members []member, number func(member) int) string {
	present := map[int]bool{}
	for _, m := range members {
		present[m.Rank] = true
	}
	switch size := members[0].Size; {
	case len(present) >= size:
		return ""
	case size > 2*len(present) || slices.ContainsFunc(members, func(m member) bool { return number(m) != m.Rank }):
		return fmt.Sprint(size-len(present), " more")
	}
	var absent []int
	for rank := range members[0].Size {
		if !present[rank] {
			absent = append(absent, rank)
		}
	}
	return verdict.Ranges(absent)
}

// numbering gives the launcher's ranks where each process has its own, as verdicts do.
func numbering(all []member) func(member) int {
	holder, seen := map[string]string{}, map[[2]string]bool{}
	for _, m := range all {
		_, err := strconv.Atoi(m.process.Rank)
		if id, held := holder[m.process.Rank]; err != nil || held && id != m.process.ID || seen[[2]string{m.process.ID, m.ID}] {
			return func(m member) int { return m.Rank }
		}
		holder[m.process.Rank], seen[[2]string{m.process.ID, m.ID}] = m.process.ID, true
	}
	return func(m member) int {
		rank, _ := strconv.Atoi(m.process.Rank) // checked above
		return rank
	}
}

func newest(members []member) member {
	return slices.MinFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(min(len(b.last.Op), 1), min(len(a.last.Op), 1)), cmp.Compare(a.last.Age, b.last.Age))
	})
}

func (m member) title() string {
	if m.Name == "" {
		return verdict.ShortID(m.ID)
	}
	return fmt.Sprintf("%s %.20s", verdict.ShortID(m.ID), m.Name)
}

func callCells(group []member) string {
	m := newest(group)
	switch {
	case m.last == (monitor.Call{}) && m.unknown:
		return "-\tunknown"
	case m.last == (monitor.Call{}):
		return "-\tnone"
	}
	text := m.last.Title()
	if m.last.IsExchange() && len(group) > 1 {
		text = m.last.Op
	} else if m.last.Type != "" {
		text += fmt.Sprintf(", %d %s", m.last.Count, m.last.Type)
	}
	switch {
	case m.Closed:
		text += ", closed"
	case m.Entered != nil:
		text += ", connecting"
	case m.last.GPU != "":
		text += ", GPU " + string(m.last.GPU)
	}
	return age(m.last.Age) + "\t" + text
}

// groupBy keeps the order in which the groups first appear.
func groupBy[T any, K comparable](all []T, key func(T) K) (groups [][]T) {
	places := map[K]int{}
	for _, each := range all {
		at, known := places[key(each)]
		if !known {
			at, places[key(each)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], each)
	}
	return groups
}

// hostCount names one host, and counts more.
func hostCount(hosts []string) string {
	if hosts = slices.Compact(slices.Sorted(slices.Values(hosts))); len(hosts) > 1 {
		return fmt.Sprint(len(hosts), " hosts")
	}
	return hosts[0]
}
