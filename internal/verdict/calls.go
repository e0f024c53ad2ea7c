package verdict

// Verdicts from NCCL's calls. A process waits for a pending call, and that for the processes that hold it up.

import (
	"cmp"
	"slices"

	"weft/internal/monitor"
)

// maxVerdicts bounds the work and the output when much of a job has failed.
const maxVerdicts = 16

// ofCalls returns the waits that end at known ranks, and apart from them the waits that do not.
func ofCalls(snapshots []monitor.Snapshot, minWait float64) (named, unexplainedWaits []monitor.Verdict) {
	g := newGraph(snapshots)
	all := communicatorsOf(snapshots, g)
	var open []*pending
	for _, c := range all {
		for _, p := range c.pendingCalls(minWait) {
			if p.reason == unexplained {
				open = append(open, p)
			} else {
				g.addCall(p)
			}
		}
	}
	if p := differentOrders(all, minWait); p != nil {
		open = slices.Insert(open, 0, p)
	}
	// A process that is known to wait for a rank explains whatever it has called since.
	for _, p := range open {
		if p.waiters = slices.DeleteFunc(p.waiters, func(m *member) bool { return len(m.node.out) > 0 }); len(p.waiters) > 0 {
			g.addCall(p)
		}
	}
	words := newWords(snapshots)
	for _, end := range groupEnds(g.ends()) {
		v := words.verdict(end)
		if v.Cause == monitor.CauseMissing || v.Cause == monitor.CauseUnfinished {
			unexplainedWaits = append(unexplainedWaits, v)
		} else {
			named = append(named, v)
		}
	}
	return named, unexplainedWaits
}

func (g *graph) addCall(p *pending) {
	call := &node{pending: p}
	g.nodes = append(g.nodes, call)
	holds := map[*node]bool{} // a process with two GPUs does not wait for itself
	if p.reason == notCalled || p.reason == notBegun || p.reason == lost {
		for _, m := range p.culprits {
			holds[m.node] = true
			edge{from: call, to: m.node, seconds: p.seconds}.add()
		}
	}
	for _, m := range p.waiters {
		if !holds[m.node] {
			edge{from: m.node, to: call, seconds: p.seconds}.add()
		}
	}
}

// end is what one verdict is about: a call and the ranks that hold it up in the same way, or a cycle of calls.
type end struct {
	*pending
	nodes []*node
	ranks []*member
	round []*pending
}

func groupEnds(ends [][]*node) (grouped []*end) {
	type key struct {
		pending *pending
		state   monitor.State
	}
	known := map[key]*end{}
	for _, nodes := range ends {
		switch n := nodes[0]; {
		case len(nodes) > 1:
			grouped = append(grouped, endOfCycle(n.cycle()))
		case n.pending != nil:
			grouped = append(grouped, &end{pending: n.pending, nodes: nodes, ranks: n.pending.culprits})
		default:
			p := slices.MinFunc(n.in, func(a, b edge) int { return byRelevance(a.from.pending, b.from.pending) }).from.pending
			e := known[key{p, n.state}]
			if e == nil {
				e = &end{pending: p}
				known[key{p, n.state}], grouped = e, append(grouped, e)
			}
			e.nodes = append(e.nodes, n)
		}
	}
	slices.SortStableFunc(grouped, func(a, b *end) int {
		return cmp.Or(cmp.Compare(a.reason, b.reason), cmp.Compare(len(b.waiters), len(a.waiters)))
	})
	grouped = grouped[:min(len(grouped), maxVerdicts)]
	for _, e := range grouped {
		if e.ranks == nil {
			isEnd := map[*node]bool{}
			for _, n := range e.nodes {
				isEnd[n] = true
			}
			e.ranks = slices.DeleteFunc(slices.Clone(e.culprits), func(m *member) bool { return !isEnd[m.node] })
		}
	}
	return grouped
}

// byRelevance chooses among the calls that wait for one process: the first that it has missed.
// Of a process whose calls are not known, it chooses the last that the others made.
func byRelevance(a, b *pending) int {
	if a.reason == lost && b.reason == lost {
		return cmp.Compare(a.call.Age, b.call.Age)
	}
	return cmp.Or(cmp.Compare(a.reason, b.reason), cmp.Compare(b.call.Age, a.call.Age))
}

// endOfCycle starts the cycle at the call that the fewest ranks hold up, as those are the odd ones out.
func endOfCycle(nodes []*node) *end {
	nodes = nodes[1:]
	first := -1
	for i, n := range nodes {
		if n.pending != nil && (first < 0 || len(n.pending.culprits) < len(nodes[first].pending.culprits)) {
			first = i
		}
	}
	nodes = slices.Concat(nodes[first:], nodes[:first])
	e := &end{pending: nodes[0].pending, nodes: nodes[1:2], ranks: nodes[0].pending.culprits}
	for _, n := range nodes {
		if n.pending != nil {
			e.round = append(e.round, n.pending)
		}
	}
	return e
}
