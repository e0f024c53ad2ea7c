// Package verdict finds where a job's waits end, from the snapshots of its processes.
// It states only what the snapshots show, since a long wait may be a checkpoint.
//
// Each communicator gives the calls that some rank holds up (pending.go). These form a graph with
// the processes, and a verdict is a place where that graph ends (calls.go). The requests in
// the network plugin form a second graph (network.go).
package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"weft/internal/monitor"
)

// causes lists the surest first.
var causes = []monitor.Cause{
	monitor.CauseDied, monitor.CauseStopped, monitor.CauseSilent, monitor.CauseMismatch, monitor.CauseNetwork, monitor.CauseIdle,
	monitor.CauseGPU, monitor.CauseOrder, monitor.CauseCycle, monitor.CauseMissing, monitor.CauseUnfinished,
}

// Of follows the waits that have lasted minWait or longer. The surest verdict comes first.
func Of(snapshots []monitor.Snapshot, minWait time.Duration) []monitor.Verdict {
	network := ofNetwork(snapshots, minWait.Seconds())
	named, unexplained := ofCalls(snapshots, minWait.Seconds())
	var found []monitor.Verdict
	// In a ring every request waits for the next, so the calls say more about a rank that runs.
	switch certain := withCause(network, monitor.CauseNetwork, monitor.CauseDied, monitor.CauseStopped, monitor.CauseSilent); {
	case len(named) > 0:
		found = slices.Concat(named, withCause(network, monitor.CauseNetwork))
	case len(unexplained) == 0:
		found = network
	case len(certain) == 0:
		found = unexplained
	default:
		found = certain
		for i := range found {
			v, call := &found[i], unexplained[0]
			v.Call, v.Summary = call.Call, fmt.Sprintf("%s in %s. %s", haveWaited(call.Waiting, call.Seconds), call.Call, v.Summary)
		}
	}
	slices.SortStableFunc(found, bySureness)
	return found
}

// LongestStill returns the longest time for which a rank that waits in a call has made no other.
func LongestStill(snapshots []monitor.Snapshot) (seconds float64) {
	for _, c := range communicatorsOf(snapshots, newGraph(snapshots)) {
		for _, p := range c.pendingCalls(0) {
			for _, m := range p.waiters {
				seconds = max(seconds, m.quiet)
			}
		}
	}
	return seconds
}

func bySureness(a, b monitor.Verdict) int {
	return cmp.Or(cmp.Compare(slices.Index(causes, a.Cause), slices.Index(causes, b.Cause)), cmp.Compare(b.Waiting, a.Waiting))
}

func withCause(all []monitor.Verdict, wanted ...monitor.Cause) []monitor.Verdict {
	return slices.DeleteFunc(slices.Clone(all), func(v monitor.Verdict) bool { return !slices.Contains(wanted, v.Cause) })
}

// causeOf is for a process that others wait for, and that waits for nobody.
func causeOf(state monitor.State) monitor.Cause {
	switch state {
	case monitor.Running:
		return monitor.CauseIdle
	case monitor.Stopped:
		return monitor.CauseStopped
	case monitor.Silent:
		return monitor.CauseSilent
	case monitor.Exited, monitor.Died:
		return monitor.CauseDied
	}
	return monitor.CauseMissing
}
