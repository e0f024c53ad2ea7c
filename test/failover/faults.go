package failover

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"time"
)

// Count is the -faults flag, which makes a series of faults as long as is wanted.
var Count = flag.Int("faults", 0, "faults in a row for each series (default: one of each kind)")

// Fault is one way to break a rail.
type Fault struct {
	Name   string
	Strike func(j *Job, rail int) (repair func())
}

// The kinds of fault. Each is struck at one end, which traffic both ways makes
// the sender's of one connection and the receiver's of the other.
var (
	LinkDownAtA = Fault{"link down at A", func(j *Job, rail int) func() { return j.A.linkDown(rail) }}
	LinkDownAtB = Fault{"link down at B", func(j *Job, rail int) func() { return j.B.linkDown(rail) }}
	LossToA     = Fault{"silent loss towards A", func(j *Job, rail int) func() { return j.A.Drop(rail, "") }}
	LossToB     = Fault{"silent loss towards B", func(j *Job, rail int) func() { return j.B.Drop(rail, "") }}
	Loss        = Fault{"silent loss both ways", func(j *Job, rail int) func() {
		repairA, repairB := j.A.Drop(rail, ""), j.B.Drop(rail, "")
		return func() { repairA(); repairB() }
	}}
	DataReset = Fault{"data connections reset", func(j *Job, _ int) func() { j.A.call(order{Verb: doResetData}); return func() {} }}
	AllReset  = Fault{"all connections reset", func(j *Job, _ int) func() { j.B.call(order{Verb: doResetAll}); return func() {} }}

	// LinkFaults suit every back end, and TCPFaults those whose data goes over TCP.
	LinkFaults = []Fault{LinkDownAtA, Loss, LinkDownAtB, LossToA, LossToB}
	TCPFaults  = append([]Fault{DataReset, AllReset}, LinkFaults...)
)

func (r *Rank) linkDown(rail int) (repair func()) {
	r.Host.Run("ip", "link", "set", r.Interfaces[rail], "down")
	return func() { r.Host.Run("ip", "link", "set", r.Interfaces[rail], "up") }
}

// Drop discards the packets that reach the rank on a rail and match an nftables expression, which may be empty.
func (r *Rank) Drop(rail int, match string) (repair func()) {
	table := "inet loss_" + r.Interfaces[rail]
	r.Host.Run("nft", fmt.Sprintf("add table %[1]s; add chain %[1]s in { type filter hook input priority 0; }; add rule %[1]s in iifname %q %s drop",
		table, r.Interfaces[rail], match))
	return func() { r.Host.Run("nft", "delete table "+table) }
}

// Survive strikes whichever rail is busiest with one fault after another, and
// requires traffic both ways before it repairs each. The first are the kinds in
// order; with -faults, random ones follow.
func (j *Job) Survive(kinds []Fault) {
	j.t.Helper()
	count := max(*Count, len(kinds))
	var longest time.Duration
	for nth := range count {
		fault := kinds[rand.IntN(len(kinds))]
		if nth < len(kinds) {
			fault = kinds[nth]
		}
		rail := j.BusiestRail()
		j.TakePause()
		note(j.t, "fault %d: %s, on rail %d", nth+1, fault.Name, rail)
		repair := fault.Strike(j, rail)
		j.AwaitTraffic()
		repair()
		pause := j.TakePause()
		longest = max(longest, pause)
		note(j.t, "repaired; the pause was %v", pause.Round(time.Millisecond))
	}
	j.AwaitTraffic()
	note(j.t, "survived %d faults with %d messages checked; the longest pause was %v",
		count, j.A.Receiving.Done+j.B.Receiving.Done, longest.Round(time.Millisecond))
}
