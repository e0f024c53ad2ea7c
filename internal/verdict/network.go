package verdict

// Verdicts from the requests that wait in the network plugin. They need no profiler.

import (
	"fmt"
	"slices"

	"weft/internal/monitor"
	"weft/internal/wire"
)

func ofNetwork(snapshots []monitor.Snapshot, minWait float64) (found []monitor.Verdict) {
	g := newGraph(snapshots)
	for _, s := range snapshots {
		for i, w := range s.Waits {
			if w.Seconds >= minWait && s.State != monitor.Exited {
				edge{g.node(s.Process), g.peer(w.Peer), w.Seconds, &s.Waits[i]}.add()
			}
		}
	}
	for _, n := range g.nodes {
		if stuck := slices.DeleteFunc(slices.Clone(n.in), func(e edge) bool { return !e.blamesNetwork() }); len(stuck) > 0 {
			found = append(found, stuckTransfer(oldest(stuck)))
		}
	}
	for _, end := range g.ends() {
		switch n := end[0]; {
		case len(n.out) == 0:
			if slices.ContainsFunc(n.in, func(e edge) bool { return !e.blamesNetwork() }) {
				found = append(found, g.waitForProcess(n))
			}
		case !slices.ContainsFunc(end, func(n *node) bool { return slices.ContainsFunc(n.out, edge.blamesNetwork) }):
			found = append(found, cycleOfRequests(n.cycle()))
		}
	}
	return found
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

// blamesNetwork reports whether both ends run and have done their part.
func (e edge) blamesNetwork() bool {
	if e.wait.Need == monitor.PeersReceive {
		return slices.ContainsFunc(e.to.out, func(back edge) bool {
			return back.to == e.from && back.wait.Need == monitor.PeersSend && back.wait.Tag == e.wait.Tag && back.wait.Seq == e.wait.Seq
		})
	}
	return e.to.state == monitor.Running && (e.wait.Need == monitor.Delivery || e.wait.Need == monitor.Route)
}

func (g *graph) waitForProcess(n *node) monitor.Verdict {
	q := behind(n)
	v := monitor.Verdict{Cause: causeOf(n.state), Process: n.process, Waiting: q.count, Seconds: oldest(n.in).seconds, Chain: q.way}
	var why string
	switch n.state {
	case monitor.Running:
		why = "It runs and waits for nobody, so it has not posted its part: look at its stack."
	case monitor.Stopped:
		why = "It is stopped, by a signal or a debugger."
	case monitor.Silent:
		why = "It does not answer, so its state is unknown."
	case monitor.Exited, monitor.Died:
		why = fmt.Sprintf("It has %s.", n.state)
	default:
		why = fmt.Sprintf("Its snapshot is missing: add the output of 'weft top --once --json' on %s.", n.process.Host)
	}
	who := fmt.Sprintf("%d processes wait", v.Waiting)
	switch {
	case v.Waiting == 1:
		who = fmt.Sprintf("%v waits", v.Chain[0])
	case v.Waiting == len(g.nodes)-1 && v.Cause != monitor.CauseMissing:
		who = fmt.Sprintf("All %d others wait", v.Waiting)
	}
	v.Summary = fmt.Sprintf("%s for %v, for %s now. %s", who, n.process, monitor.Span(v.Seconds), why)
	return v
}

func stuckTransfer(e edge) monitor.Verdict {
	return monitor.Verdict{
		Cause: monitor.CauseNetwork, Process: e.to.process, Waiting: behind(e.to).count, Seconds: e.seconds, Chain: []wire.Process{e.from.process, e.to.process},
		Summary: fmt.Sprintf("A transfer from %v to %v is stuck: it has been unfinished for %s over %s, though both run. The network between them is slow or broken.",
			e.from.process, e.to.process, monitor.Span(e.seconds), e.wait.Via),
	}
}

func cycleOfRequests(round []*node) monitor.Verdict {
	first := round[0]
	v := monitor.Verdict{Cause: monitor.CauseCycle, Process: first.process, Waiting: behind(first).count, Seconds: oldest(first.out).seconds}
	for _, n := range round {
		v.Chain, v.Seconds = append(v.Chain, n.process), min(v.Seconds, oldest(n.out).seconds)
	}
	v.Summary = fmt.Sprintf("The waits go round in a cycle of %d, for %s now. Check that all ranks make the same calls in the same order.",
		len(round)-1, monitor.Span(v.Seconds))
	return v
}
