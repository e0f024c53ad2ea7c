package harness

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"time"
)

// FaultCount is the -faults flag, which makes a series of faults as long as is wanted.
var FaultCount = flag.Int("faults", 0, "faults in a row for each series (default: one of each kind)")

// LinkFault is one way to break a rail.
type LinkFault struct {
	Name   string
	Inject func(j *Job, rail int) (repair func())
}

// The kinds of fault. Each is injected at one end, which traffic both ways makes
// the sender's of one connection and the receiver's of the other.
var (
	LinkDownAtA  = LinkFault{"link down at A", func(j *Job, rail int) func() { return j.A.linkDown(rail) }}
	LinkDownAtB  = LinkFault{"link down at B", func(j *Job, rail int) func() { return j.B.linkDown(rail) }}
	LossToA      = LinkFault{"silent loss towards A", func(j *Job, rail int) func() { return j.A.DropOnRail(rail, "") }}
	LossToB      = LinkFault{"silent loss towards B", func(j *Job, rail int) func() { return j.B.DropOnRail(rail, "") }}
	LossBothWays = LinkFault{"silent loss both ways", func(j *Job, rail int) func() {
		repairA, repairB := j.A.DropOnRail(rail, ""), j.B.DropOnRail(rail, "")
		return func() { repairA(); repairB() }
	}}
	DataReset = LinkFault{"data connections reset", func(j *Job, _ int) func() { j.A.must(request{Op: opReset}); return func() {} }}
	AllReset  = LinkFault{"all connections reset", func(j *Job, _ int) func() { j.B.must(request{Op: opResetAll}); return func() {} }}

	// LinkFaults suit every back end, and TCPFaults those whose data goes over TCP.
	LinkFaults = []LinkFault{LinkDownAtA, LossBothWays, LinkDownAtB, LossToA, LossToB}
	TCPFaults  = append([]LinkFault{DataReset, AllReset}, LinkFaults...)
)

func (r *Rank) linkDown(rail int) (repair func()) {
	r.Host.Run("ip", "link", "set", r.Host.Interfaces[rail], "down")
	return func() { r.Host.Run("ip", "link", "set", r.Host.Interfaces[rail], "up") }
}

// DropOnRail discards the packets that reach the rank on a rail and match an nftables expression, which may be empty.
func (r *Rank) DropOnRail(rail int, match string) (repair func()) {
	table := "inet loss_" + r.Host.Interfaces[rail]
	r.Host.Run("nft", fmt.Sprintf("add table %[1]s; add chain %[1]s in { type filter hook input priority 0; }; add rule %[1]s in iifname %q %s drop",
		table, r.Host.Interfaces[rail], match))
	return func() { r.Host.Run("nft", "delete table "+table) }
}

// Survive injects one fault after another into whichever rail is busiest, and
// requires traffic both ways before it repairs each. The first are the kinds in
// order; with -faults, random ones follow.
func (j *Job) Survive(kinds []LinkFault) {
	j.t.Helper()
	count := max(*FaultCount, len(kinds))
	var longest time.Duration
	for nth := range count {
		fault := kinds[rand.IntN(len(kinds))]
		if nth < len(kinds) {
			fault = kinds[nth]
		}
		rail := j.BusiestRail()
		j.TakePause()
		logf(j.t, "fault %d: %s, on rail %d", nth+1, fault.Name, rail)
		repair := fault.Inject(j, rail)
		j.AwaitTraffic()
		repair()
		pause := j.TakePause()
		longest = max(longest, pause)
		logf(j.t, "repaired; the pause was %v", pause.Round(time.Millisecond))
	}
	j.AwaitTraffic()
	logf(j.t, "survived %d faults with %d messages checked; the longest pause was %v",
		count, j.A.Receiving.Done+j.B.Receiving.Done, longest.Round(time.Millisecond))
}
