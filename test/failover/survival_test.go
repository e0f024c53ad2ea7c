package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestFaultsInARow(t *testing.T) {
	for name, env := range map[string][]string{
		"standby":           nil,
		"standby-workers":   {withWorkers},
		"two-rails":         {oneDevice},
		"two-rails-workers": {oneDevice, withWorkers},
	} {
		t.Run(name, func(t *testing.T) { job(t, 2, env...).Start(t).Survive(harness.TCPFaults) })
	}
}

func TestTrafficMovesOffAFailedRailAndReturns(t *testing.T) {
	for name, env := range map[string][]string{"standby": nil, "two-rails": {oneDevice}} {
		t.Run(name, func(t *testing.T) {
			j := job(t, 2, env...).Start(t)
			repair := harness.LinkDownAtA.Inject(j, 0)
			j.AwaitRail(1)
			repair()
			j.AwaitRail(0)
			for _, r := range j.Ranks() {
				j.AwaitWarning(r, "route eth0 -> eth0 works again")
				assert.Len(t, r.Warnings("route eth0 -> eth0", "was working", "lost at", "Moving its connections to eth1 -> eth1"), 1)
			}
			assert.Len(t, j.A.Warnings("the local link is down"), 1)
		})
	}
}

func TestFaultBeforeConnecting(t *testing.T) {
	for _, fault := range []harness.LinkFault{harness.LinkDownAtA, harness.LossToB} {
		t.Run(fault.Name, func(t *testing.T) {
			j := job(t, 2).Load(t)
			var repair func()
			j.Connect(func() { repair = fault.Inject(j, 0) })
			j.AwaitTraffic()
			repair()
			j.AwaitRail(0)
		})
	}
}

func TestLinkDownBeforeListening(t *testing.T) {
	j := job(t, 2).Load(t)
	harness.LinkDownAtA.Inject(j, 0)
	j.Connect(func() {})
	j.AwaitTraffic()
}

func TestFaultDuringTheHandshake(t *testing.T) {
	for _, fault := range []harness.LinkFault{harness.LossBothWays, harness.AllReset} {
		t.Run(fault.Name, func(t *testing.T) {
			j := job(t, 2).Load(t)
			// TCP connects, and the first bytes on it wait.
			var release func()
			j.Connect(func() { release = j.B.DropOnRail(0, "tcp flags & psh == psh") })
			j.RunFor(100 * time.Millisecond)
			release()
			fault.Inject(j, 0)
			j.AwaitTraffic()
		})
	}
}

func TestFaultDuringRecovery(t *testing.T) {
	j := job(t, 3, withWorkers).Start(t)
	// The first standby takes connections and loses all that is long, so the second fault finds a recovery under way.
	j.B.DropOnRail(1, "meta length > 1200")
	harness.LinkDownAtA.Inject(j, 0)
	j.AwaitWarning(j.A, "Moving its connections to eth1")
	harness.DataReset.Inject(j, 1)
	harness.LinkDownAtB.Inject(j, 1)
	j.AwaitTraffic()
	assert.Equal(t, 2, j.BusiestRail())
}

func TestLossOfLargePacketsOnly(t *testing.T) {
	j := job(t, 2).Start(t)
	j.B.DropOnRail(0, "meta length > 1200")
	j.AwaitTraffic()
}

func TestFlappingRailIsAvoidedLongerEachTime(t *testing.T) {
	j := job(t, 2).Start(t)
	for _, hold := range []time.Duration{2 * time.Second, 4 * time.Second} {
		injected := time.Now()
		repair := harness.LinkDownAtA.Inject(j, 0)
		j.AwaitRail(1)
		repair()
		j.AwaitRail(0)
		assert.Greater(t, time.Since(injected), hold)
	}
	assert.Len(t, j.A.Warnings("route eth0 -> eth0"), 2, "one for the first loss, and one for the first return")
}

func TestRepeatedFaultsGiveACount(t *testing.T) {
	j := job(t, 1).Start(t)
	for range 12 {
		harness.DataReset.Inject(j, 0)
		j.AwaitTraffic()
	}
	assert.Len(t, j.A.Warnings("keeps failing, 10 times so far"), 1)
	j.Await("the tenth return", func() bool { return len(j.A.Warnings("works again")) == 2 })
	assert.Len(t, j.A.Warnings(), 4, "the first and the tenth loss, and their returns")
}

func TestStartUpLine(t *testing.T) {
	for want, env := range map[string][]string{
		"failover on (standbys eth0: eth1; eth1: eth0)": nil,
		"failover on (no standby)":                      {"NCCL_SOCKET_IFNAME=eth1"},
		"failover off":                                  {"NCCL_WEFT_FAILOVER=0"},
	} {
		t.Run(want, func(t *testing.T) {
			assert.Len(t, job(t, 2, env...).Load(t).A.Lines(nccl.LogInfo, harness.ChosenBackend().InStartUpLine(), want), 1)
		})
	}
}
