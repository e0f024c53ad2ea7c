package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/internal/tool/nccl"
)

func TestFaultsInARow(t *testing.T) {
	for name, env := range map[string][]string{
		"standby":           nil,
		"standby-workers":   {withWorkers},
		"two-rails":         {oneDevice},
		"two-rails-workers": {oneDevice, withWorkers},
	} {
		t.Run(name, func(t *testing.T) { Start(t, hosts(t, 2, env...)).Survive(TCPFaults) })
	}
}

func TestF7MovesAndReturns(t *testing.T) {
	for name, env := range map[string][]string{"standby": nil, "two-rails": {oneDevice}} {
		t.Run(name, func(t *testing.T) {
			j := Start(t, hosts(t, 2, env...))
			repair := LinkDownAtA.Strike(j, 0)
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
	for _, fault := range []Fault{LinkDownAtA, LossToB} {
		t.Run(fault.Name, func(t *testing.T) {
			j := Load(t, hosts(t, 2))
			var repair func()
			j.Connect(func() { repair = fault.Strike(j, 0) })
			j.AwaitTraffic()
			repair()
			j.AwaitRail(0)
		})
	}
}

func TestLinkDownBeforeListening(t *testing.T) {
	j := Load(t, hosts(t, 2))
	LinkDownAtA.Strike(j, 0)
	j.Connect(func() {})
	j.AwaitTraffic()
}

func TestFaultDuringTheHandshake(t *testing.T) {
	for _, fault := range []Fault{Loss, AllReset} {
		t.Run(fault.Name, func(t *testing.T) {
			j := Load(t, hosts(t, 2))
			// TCP connects, and the first words on it wait.
			var release func()
			j.Connect(func() { release = j.B.Drop(0, "tcp flags & psh == psh") })
			j.Endure(100 * time.Millisecond)
			release()
			fault.Strike(j, 0)
			j.AwaitTraffic()
		})
	}
}

func TestFaultDuringRecovery(t *testing.T) {
	j := Start(t, hosts(t, 3, withWorkers))
	// The first standby takes connections and loses all that is long, so the second fault finds a recovery under way.
	j.B.Drop(1, "meta length > 1200")
	LinkDownAtA.Strike(j, 0)
	j.AwaitWarning(j.A, "Moving its connections to eth1")
	DataReset.Strike(j, 1)
	LinkDownAtB.Strike(j, 1)
	j.AwaitTraffic()
	assert.Equal(t, 2, j.BusiestRail())
}

func TestLossOfLargePacketsOnly(t *testing.T) {
	j := Start(t, hosts(t, 2))
	j.B.Drop(0, "meta length > 1200")
	j.AwaitTraffic()
}

func TestF6FlappingRailIsHeldOutLongerAndCounted(t *testing.T) {
	j := Start(t, hosts(t, 2))
	for _, hold := range []time.Duration{2 * time.Second, 4 * time.Second} {
		struck := time.Now()
		repair := LinkDownAtA.Strike(j, 0)
		j.AwaitRail(1)
		repair()
		j.AwaitRail(0)
		assert.Greater(t, time.Since(struck), hold)
	}
	assert.Len(t, j.A.Warnings("route eth0 -> eth0"), 2, "one for the first loss, and one for the first return")
}

func TestF6RepeatedFaultsGiveACount(t *testing.T) {
	j := Start(t, hosts(t, 1))
	for range 12 {
		DataReset.Strike(j, 0)
		j.AwaitTraffic()
	}
	assert.Len(t, j.A.Warnings("keeps failing, 10 times so far"), 1)
	assert.Len(t, j.A.Warnings(), 3, "the first loss, the first return, and the count")
}

func TestStartUpLine(t *testing.T) {
	for want, env := range map[string][]string{
		"failover on (standbys eth0: eth1; eth1: eth0)": nil,
		"failover on (no standby)":                      {"NCCL_SOCKET_IFNAME=eth1"},
		"failover off":                                  {"NCCL_WEFT_FAILOVER=0"},
	} {
		t.Run(want, func(t *testing.T) {
			assert.Len(t, Load(t, hosts(t, 2, env...)).A.Lines(nccl.LogInfo, want), 1)
		})
	}
}
