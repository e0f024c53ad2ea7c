package top

import (
	"cmp"
	"fmt"
	"slices"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// Cause is why waits end where they do.
type Cause string

// The causes, surest first.
const (
	Stopped Cause = "stopped"
	Silent  Cause = "not answering"
	Network Cause = "network"
	Idle    Cause = "idle"
	Cycle   Cause = "cycle"
	Missing Cause = "missing"
)

var causes = []Cause{Stopped, Silent, Network, Idle, Cycle, Missing}

// Blocker is one place where waits end: a process, a cycle of them, or the network.
type Blocker struct {
	Cause Cause `json:"cause"`
	// Process is the one waited for; in a cycle, one of them.
	Process wire.Process `json:"process"`
	// Waiting counts the others that wait for it, directly or not.
	Waiting int     `json:"waiting"`
	Seconds float64 `json:"seconds"`
	// Chain is a line of processes, each of which waits for the next.
	Chain   []wire.Process `json:"chain"`
	Summary string         `json:"summary"`
}

func (g *graph) blockers() (found []Blocker) {
	for _, n := range g.nodes {
		if stuck := slices.DeleteFunc(slices.Clone(n.in), func(e edge) bool { return !e.blamesNetwork() }); len(stuck) > 0 {
			found = append(found, networkBlocker(oldest(stuck)))
		}
	}
	for _, end := range g.ends() {
		switch n := end[0]; {
		case len(n.out) == 0:
			if slices.ContainsFunc(n.in, func(e edge) bool { return !e.blamesNetwork() }) {
				found = append(found, g.processBlocker(n))
			}
		case !slices.ContainsFunc(end, func(n *node) bool { return slices.ContainsFunc(n.out, edge.blamesNetwork) }):
			found = append(found, cycleBlocker(n.cycle()))
		}
	}
	slices.SortStableFunc(found, func(a, b Blocker) int {
		return cmp.Or(cmp.Compare(slices.Index(causes, a.Cause), slices.Index(causes, b.Cause)), cmp.Compare(b.Waiting, a.Waiting))
	})
	return found
}

func (g *graph) processBlocker(n *node) Blocker {
	b := Blocker{Process: n.process, Seconds: oldest(n.in).wait.Seconds}
	b.Waiting, b.Chain = n.behind()
	var why string
	switch n.state {
	case monitor.Running:
		b.Cause, why = Idle, "It runs and waits for nobody, so it has not posted its part: look at its stack."
	case monitor.Stopped:
		b.Cause, why = Stopped, "It is stopped, by a signal or a debugger."
	case monitor.Silent:
		b.Cause, why = Silent, "It does not answer weft top either."
	default:
		b.Cause, why = Missing, fmt.Sprintf("Its snapshot is missing: add the output of 'weft top --once --json' on %s.", n.process.Host)
	}
	who := fmt.Sprintf("%d processes wait", b.Waiting)
	switch {
	case b.Waiting == 1:
		who = fmt.Sprintf("%v waits", b.Chain[0])
	case b.Waiting == len(g.nodes)-1 && b.Cause != Missing:
		who = fmt.Sprintf("All %d others wait", b.Waiting)
	}
	b.Summary = fmt.Sprintf("%s for %v, for %s now. %s", who, n.process, age(b.Seconds), why)
	return b
}

func networkBlocker(e edge) Blocker {
	b := Blocker{Cause: Network, Process: e.to.process, Seconds: e.wait.Seconds, Chain: []wire.Process{e.from.process, e.to.process}}
	b.Waiting, _ = e.to.behind()
	b.Summary = fmt.Sprintf("A transfer from %v to %v over %s has been unfinished for %s, though both run. The network between them is slow or broken.",
		e.from.process, e.to.process, e.wait.Via, age(b.Seconds))
	return b
}

func cycleBlocker(round []*node) Blocker {
	first := round[0]
	b := Blocker{Cause: Cycle, Process: first.process, Seconds: oldest(first.out).wait.Seconds}
	b.Waiting, _ = first.behind()
	for _, n := range round {
		b.Chain, b.Seconds = append(b.Chain, n.process), min(b.Seconds, oldest(n.out).wait.Seconds)
	}
	b.Summary = fmt.Sprintf("The waits go round in a cycle of %d, for %s now. Check that all ranks make the same calls in the same order.",
		len(round)-1, age(b.Seconds))
	return b
}
