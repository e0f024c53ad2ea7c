package top

import (
	"cmp"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// node is a process, with the waits of all its copies of the library.
type node struct {
	process wire.Process
	state   monitor.State // empty if there is no snapshot of it
	out, in []edge

	// For Tarjan's search; order counts from 1.
	order, low int
	component  *node // the root of its strongly connected component
}

type edge struct {
	from, to *node
	wait     monitor.Wait
}

// graph says who waits for whom.
type graph struct {
	nodes []*node
	named map[wire.Process]*node
}

func newGraph(snapshots []monitor.Snapshot, minWait time.Duration) *graph {
	g := &graph{named: map[wire.Process]*node{}}
	for _, s := range snapshots {
		if n := g.node(s.Process); n.state == "" || s.State != monitor.Running {
			n.state = s.State
		}
	}
	for _, s := range snapshots {
		for _, w := range s.Waits {
			if w.Seconds >= minWait.Seconds() {
				e := edge{g.node(s.Process), g.peer(w.Peer), w}
				e.from.out, e.to.in = append(e.from.out, e), append(e.to.in, e)
			}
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

// peer finds a wait's target. One that has never answered is known only by its
// host, and is taken for the one process there that answers nobody.
func (g *graph) peer(p wire.Process) *node {
	if p.ID == "" {
		silent := slices.DeleteFunc(slices.Clone(g.nodes), func(n *node) bool {
			return n.process.Host != p.Host || n.state == "" || n.state == monitor.Running
		})
		if len(silent) == 1 {
			return silent[0]
		}
	}
	return g.node(p)
}

// ends returns the groups of processes where waits end: each is waited for, and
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

// behind counts the other processes whose waits lead to n, and returns the way
// from the farthest.
func (n *node) behind() (count int, way []wire.Process) {
	next, queue := map[*node]*node{n: nil}, []*node{n}
	for i := 0; i < len(queue); i++ {
		for _, e := range queue[i].in {
			if _, seen := next[e.from]; !seen {
				next[e.from], queue = queue[i], append(queue, e.from)
			}
		}
	}
	for at := queue[len(queue)-1]; at != nil; at = next[at] {
		way = append(way, at.process)
	}
	return len(queue) - 1, way
}

// cycle follows the oldest waits from a member of an end until they repeat.
func (n *node) cycle() (round []*node) {
	for !slices.Contains(round, n) {
		round, n = append(round, n), oldest(n.out).to
	}
	return append(round[slices.Index(round, n):], n)
}

func oldest(edges []edge) edge {
	return slices.MaxFunc(edges, func(a, b edge) int { return cmp.Compare(a.wait.Seconds, b.wait.Seconds) })
}

// blamesNetwork reports whether both ends run and have done their part.
func (e edge) blamesNetwork() bool {
	if e.wait.Need == monitor.PeersReceive {
		return slices.ContainsFunc(e.to.out, func(back edge) bool {
			return back.to == e.from && back.wait.Need == monitor.PeersSend && back.wait.Tag == e.wait.Tag && back.wait.Seq == e.wait.Seq
		})
	}
	return e.to.state == monitor.Running && (e.wait.Need == monitor.Delivery || e.wait.Need == monitor.Route)
}
