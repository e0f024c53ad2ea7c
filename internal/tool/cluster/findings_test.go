package cluster

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/tool/bench"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

type fakeEnd struct{ host, nic int }

func judged(t *testing.T, all []fake, result func(own, partner fakeEnd, trace bool) bench.TrialResult) Report {
	return lead(t, answering(all, result)...)
}

// answering makes the hosts' results depend on their partners.
func answering(all []fake, result func(own, partner fakeEnd, trace bool) bench.TrialResult) []fake {
	for host := range all {
		var opened order
		all[host].change = func(o order, a *answer) {
			switch o.Step {
			case stepOpen:
				opened, a.Handle = o, []byte{byte(host), byte(o.NIC)}
			case stepRun:
				a.Result = result(fakeEnd{host, opened.NIC}, fakeEnd{int(o.Handle[0]), int(o.Handle[1])}, opened.Trace)
			}
		}
	}
	return all
}

func TestAnExtraNICOnAnotherNetworkIsOnlyAWarning(t *testing.T) {
	for hosts, title := range map[int]string{2: "warning the hosts differ in their number of rails", 5: "warning n2 mlx5_2: most hosts have no such NIC"} {
		all := fakes(hosts)
		all[1].taken = healthy("mlx5_0", "mlx5_1", "mlx5_2")
		r := judged(t, all, func(own, partner fakeEnd, _ bool) bench.TrialResult {
			if own.nic != partner.nic {
				return bench.TrialResult{Error: "no route"}
			}
			return fullSpeed
		})
		assert.Equal(t, []string{"warning n2 mlx5_2: not tried", title}, titles(r))
	}
}

func TestADetourHidesNoFault(t *testing.T) {
	heard, stray := bench.Half{Moved: true}, bench.Half{Moved: true, Carrier: "mlx5_0"}
	// What the odd NIC's host hears in a trace, and what its partner's does. All NICs share a switch.
	alive, dead, filtered := [2]bench.Half{heard, heard}, [2]bench.Half{stray, {}}, [2]bench.Half{stray, stray}
	detour := bench.TrialResult{Out: bench.Half{Gbps: 390, Carrier: "mlx5_0", Packets: 1000}}
	lossy, failed := detour, detour
	lossy.Out.Resent, failed.Error = 100, "stalled"
	for _, c := range []struct {
		hosts        int
		everywhere   bool // the healthy hosts take the detour too
		trial        bench.TrialResult
		trace        [2]bench.Half
		title, words string
	}{
		{5, false, detour, alive, "warning n2 mlx5_1: another NIC carries the traffic", "sends by mlx5_0"},
		{5, true, detour, alive, "warning n[1-5] mlx5_1: another NIC carries the traffic", "sends by mlx5_0"},
		{5, true, detour, filtered, "warning n[1-5] mlx5_1: another NIC carries the traffic", "sends by mlx5_0"},
		{5, false, detour, dead, "problem n2 mlx5_1: the link carries nothing", "n2 mlx5_1 sends by mlx5_0, and passes no broadcast"},
		{5, true, detour, dead, "problem n2 mlx5_1: the link carries nothing", "n2 mlx5_1 sends by mlx5_0, and passes no broadcast"},
		{2, false, detour, dead, "problem n2 mlx5_1: the link carries nothing", "n2 mlx5_1 sends by mlx5_0, and passes no broadcast"},
		{5, false, failed, alive, "problem n2 mlx5_1: the link carries nothing", "sends by mlx5_0, and fails: stalled"},
		{5, true, lossy, alive, "problem n2 mlx5_1: the link loses packets", "sends by mlx5_0, and has to repeat 10.0%"},
	} {
		odd := fakeEnd{1, 1}
		r := judged(t, fakes(c.hosts), func(own, partner fakeEnd, trace bool) bench.TrialResult {
			switch {
			case trace && own == odd:
				return bench.TrialResult{In: c.trace[0]}
			case trace && partner == odd:
				return bench.TrialResult{In: c.trace[1]}
			case trace:
				return bench.TrialResult{In: heard}
			case own == odd || partner == odd:
				return c.trial
			case own.nic == 1 && c.everywhere:
				return detour
			}
			return fullSpeed
		})
		require.NotEmpty(t, r.Findings)
		assert.Equal(t, c.title, titles(r)[0])
		assert.Contains(t, r.Findings[0].Evidence[0], c.words)
		assert.False(t, slices.ContainsFunc(r.Findings[1:], func(f Finding) bool { return f.Severity == finding.Problem }), titles(r))
	}
}

func TestANICThatIsDownNeedsNoMajorityAgainstIt(t *testing.T) {
	address := []netip.Prefix{netip.MustParsePrefix("10.0.1.1/24")}
	for _, c := range []struct {
		hosts, down int
		addresses   []netip.Prefix
		title       string
	}{
		{2, 1, nil, "problem n1 mlx5_1: the NIC is missing or down"},
		{4, 2, nil, "problem n[1-2] mlx5_1: the NIC is missing or down"},
		{5, 3, address, "problem n[1-3] mlx5_1: the NIC is missing or down"},
		{5, 3, nil, "warning n[4-5] mlx5_1: most hosts have no such NIC"}, // a spare port
	} {
		all := fakes(c.hosts)
		for i := range c.down {
			all[i].taken, _ = takeInventory(probe.Facts{Release: "1", Links: []netif.Link{{Name: "mlx5_1", Addrs: c.addresses}}}, doctor.Report{})
			all[i].taken.NICs = healthy("mlx5_0").NICs
		}
		assert.Equal(t, []string{c.title}, titles(lead(t, all...)))
	}
}

func TestAnRDMAPortIsMeantToBeUpIfItsInterfaceHasAnAddress(t *testing.T) {
	links := []netif.Link{
		{Name: "eth0", Running: true},
		{Name: "eth1", Addrs: []netip.Prefix{netip.MustParsePrefix("10.0.1.1/24")}},
		{Name: "eth2", Addrs: []netip.Prefix{netip.MustParsePrefix("fe80::1/64")}},
	}
	port := func(name string, state rdma.State, netdev string) rdma.Device {
		return rdma.Device{Name: name, Ports: []rdma.Port{{Device: name, Number: 1, State: state, Netdev: netdev}}}
	}
	devices := []rdma.Device{port("mlx5_0", rdma.Active, "eth0"), port("mlx5_1", rdma.Down, "eth1"), port("mlx5_2", rdma.Init, "")}
	assert.Equal(t, map[string]bool{"eth1": true, "eth2": false, "mlx5_1": true, "mlx5_2": false}, findDown(links, devices))
}

func TestLinksThatAllHostsHoldBackAreGoodOnlyIfTheyNearTheirRating(t *testing.T) {
	for card, want := range map[Card]judge.Outcome{
		{SpeedMbps: 10_000}: judge.Good, {SpeedMbps: 100_000}: judge.Unsure, {SpeedMbps: 10_000, Virtual: true}: judge.Unsure, {}: judge.Unsure,
	} {
		all := fakes(4)
		for i := range all {
			all[i].taken.NICs = []NIC{{Name: "eth0", Card: card}}
			all[i].change = func(_ order, a *answer) { a.Result.Out = bench.Half{Gbps: 9, Busy: true} }
		}
		r := lead(t, all...)
		assert.Empty(t, r.Findings)
		assert.Equal(t, want, r.Hosts[0].NICs[0].Outcome, "%+v", card)
		assert.Equal(t, want, r.Links[0].Outcome, "%+v", card)
	}
}

func TestTheFormForTwoHostsSaysWhatItCouldNotJudge(t *testing.T) {
	all := fakes(2)
	all[1].change = func(_ order, a *answer) { a.Result.Out = bench.Half{Gbps: 9, Busy: true} }
	r := gathered(t, all...).check(t.Context(), false)
	assert.Equal(t, []string{"note n[1-2]: the speed was not judged"}, titles(r))
}
