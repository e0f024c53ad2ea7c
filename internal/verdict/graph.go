package verdict

import (
	"cmp"
	"slices"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// node is a process, with all its copies of the library, or a call that some processes
// wait in. A call has a node so that edges grow with ranks, and not with pairs of them.
type node struct {
	process wire.Process
	state   monitor.State // empty if there is no snapshot of it
	pending *pending      // nil for a process
	out, in []edge

	// For Tarjan's search; order counts from 1.
	order, low int
	component  *node // the root of its strongly connected component
}

type edge struct {
	from, to *node
	seconds  float64
	wait     *monitor.Wait // nil in the graph of calls
}

// graph says who waits for whom.
type graph struct {
	nodes []*node
	named map[wire.Process]*node
}

func newGraph(snapshots []monitor.Snapshot) *graph {
	g := &graph{named: map[wire.Process]*node{}}
	for i := range snapshots {
		if s, n := &snapshots[i], g.node(snapshots[i].Process); n.state == "" || s.State != monitor.Running {
			n.state = s.State
		}
	}
	return g
}

func (g *graph) node(p wire.Process) *node {
	n := g.named[p]
	if n == nil {
		n = &node{process: p}
		g.named[p], g.nodes = n, append(g.nodes, n)
	}
	return n
}

func (e edge) add() { e.from.out, e.to.in = append(e.from.out, e), append(e.to.in, e) }

// ends returns the groups of nodes where waits end: each is waited for, and
// waits for nobody outside itself.
func (g *graph) ends() (ends [][]*node) {
	var stack []*node
	var count int
	var visit func(n *node)
	visit = func(n *node) {
		count++
		start := len(stack)
		n.order, n.low, stack = count, count, append(stack, n)
		for _, e := range n.out {
			if e.to.order == 0 {
				visit(e.to)
			}
			if e.to.component == nil {
				n.low = min(n.low, e.to.low)
			}
		}
		if n.low < n.order {
			return
		}
		group := slices.Clone(stack[start:])
		stack = stack[:start]
		for _, member := range group {
			member.component = n
		}
		if len(n.in) > 0 && !slices.ContainsFunc(group, (*node).waitsOutside) {
			ends = append(ends, group)
		}
	}
	for _, n := range g.nodes {
		if n.order == 0 {
			visit(n)
		}
	}
	return ends
}

func (n *node) waitsOutside() bool {
	return slices.ContainsFunc(n.out, func(e edge) bool { return e.to.component != n.component })
}

// queue is all that waits for some nodes, directly or not.
type queue struct {
	count   int            // of processes
	seconds float64        // of the longest wait
	way     []wire.Process // from the farthest process
}

func behind(ends ...*node) (q queue) {
	next, found := map[*node]*node{}, slices.Clone(ends)
	for _, n := range ends {
		next[n] = nil
	}
	for i := 0; i < len(found); i++ {
		if i >= len(ends) && found[i].pending == nil {
			q.count++
		}
		for _, e := range found[i].in {
			q.seconds = max(q.seconds, e.seconds)
			if _, seen := next[e.from]; !seen {
				next[e.from], found = found[i], append(found, e.from)
			}
		}
	}
	for at := found[len(found)-1]; at != nil; at = next[at] {
		if at.pending == nil {
			q.way = append(q.way, at.process)
		}
	}
	return q
}

// cycle follows the oldest waits from a member of an end until they repeat. The last node is the first again.
func (n *node) cycle() (round []*node) {
	place := map[*node]int{}
	for ; place[n] == 0; n = oldest(n.out).to {
		round = append(round, n)
		place[n] = len(round)
	}
	return append(round[place[n]-1:], n)
}

func oldest(edges []edge) edge {
	return slices.MaxFunc(edges, func(a, b edge) int { return cmp.Compare(a.seconds, b.seconds) })
}
