package nic

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

// fault breaks a NIC or its cable.
type fault struct {
	name   string
	inject func(*softnic.NIC) (repair func())
}

func cableFault(name string, cable softnic.Cable) fault {
	return fault{name, func(n *softnic.NIC) func() {
		n.Ports[0].Set(cable)
		return func() { n.Ports[0].Set(softnic.Cable{}) }
	}}
}

func resetFault(name string, completions softnic.Completions) fault {
	return fault{name, func(n *softnic.NIC) func() {
		n.Reset(completions)
		return n.Return
	}}
}

// oncePolled holds back a fault that loses completions until there are none, as a lost one
// fails its comm. Messages are still under way.
func oncePolled(f fault) fault {
	return fault{f.name, func(n *softnic.NIC) func() {
		n.Ports[0].Set(softnic.Cable{Paused: true})
		defer n.Ports[0].Set(softnic.Cable{})
		for deadline := time.Now().Add(harness.Timeout); n.Unpolled() > 0 && time.Now().Before(deadline); {
			time.Sleep(100 * time.Microsecond)
		}
		return f.inject(n)
	}}
}

var faults = []fault{
	{"link down", func(n *softnic.NIC) func() {
		n.Ports[0].Down()
		return n.Ports[0].Up
	}},
	cableFault("silent loss", softnic.Cable{Silent: true}),
	cableFault("lost acknowledgements", softnic.Cable{LosesAcks: true}),
	cableFault("endless pause", softnic.Cable{Paused: true}),
	oncePolled(fault{"broken queue", func(n *softnic.NIC) func() {
		n.BreakQueues()
		return func() {}
	}}),
	resetFault("reset", softnic.FlushCompletions),
	oncePolled(resetFault("reset that loses completions", softnic.LoseCompletions)),
}

// twoHostJob starts checked traffic both ways. Much of it is under way at any time.
func twoHostJob(t *testing.T, spec softnic.HostSpec, settings ...string) (*harness.Job, *softnic.Fabric) {
	t.Parallel()
	fabric := softnic.New(t, spec, spec)
	fabric.Set(func(k *softnic.Knobs) { k.Jitter, k.ResolveTimeout = time.Millisecond, 20*time.Millisecond })
	settings = append(settings, "NCCL_WEFT_STDERR=0")
	return harness.JobSpec{A: fabric.Hosts[0].Rank(settings...), B: fabric.Hosts[1].Rank(settings...), Largest: 100 << 10}.Start(t), fabric
}

// busiest waits for traffic, and returns the NIC that sent most of the host's.
func busiest(job *harness.Job, h *softnic.Host) *softnic.NIC {
	before := map[*softnic.NIC]int{}
	for _, n := range h.NICs {
		before[n] = n.Counters().Bytes
	}
	job.AwaitTraffic()
	return slices.MaxFunc(h.NICs, func(a, b *softnic.NIC) int { return a.Counters().Bytes - before[a] - (b.Counters().Bytes - before[b]) })
}

// The profiles take turns, and every other host has GPUs.
func TestTrafficSurvivesEachFault(t *testing.T) {
	for i, f := range faults {
		for j, server := range []func(softnic.Profile, int) softnic.HostSpec{softnic.Server, softnic.WithoutGPUs} {
			profile := softnic.Profiles[(2*i+j)%len(softnic.Profiles)]
			t.Run(f.name+" on "+profile.Name, func(t *testing.T) {
				job, fabric := twoHostJob(t, server(profile, 2), quickRetries)
				home := fabric.Hosts[j].NICs[0]
				repair := f.inject(home)
				job.AwaitTraffic()
				assert.NotEmpty(t, slices.Concat(job.A.Warnings(home.Name), job.B.Warnings(home.Name)), "weft names the NIC")
				repair()
				job.AwaitTraffic()
				assert.Zero(t, fabric.Counters().Strays)
			})
		}
	}
}

// With -faults, random ones follow those of each kind.
func TestFaultsInARow(t *testing.T) {
	job, fabric := twoHostJob(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 4), quickRetries)
	for nth := range max(*harness.FaultCount, len(faults)) {
		f, host := faults[rand.IntN(len(faults))], fabric.Hosts[rand.IntN(2)]
		if nth < len(faults) {
			f, host = faults[nth], fabric.Hosts[nth%2]
		}
		n := busiest(job, host)
		t.Logf("fault %d: %s on %s of %s", nth+1, f.name, n.Name, host.Name)
		repair := f.inject(n)
		job.AwaitTraffic()
		repair()
	}
	job.AwaitTraffic()
}

func TestTrafficComesHomeAfterAFault(t *testing.T) {
	job, fabric := twoHostJob(t, softnic.Server(softnic.MLX5, 2))
	alpha := fabric.Hosts[0]
	alpha.NICs[0].Ports[0].Down()
	job.AwaitTraffic()
	assert.Same(t, alpha.NICs[1], busiest(job, alpha))
	alpha.NICs[0].Ports[0].Up()
	job.Await("traffic on the first NIC", func() bool { return busiest(job, alpha) == alpha.NICs[0] })
}
