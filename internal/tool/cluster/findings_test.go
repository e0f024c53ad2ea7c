package cluster

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/internal/tool/finding"
)

type fakeEnd struct{ host, nic int }

// judged returns the report on hosts whose results depend on their partners.
func judged(t *testing.T, all []fake, result func(own, partner fakeEnd, trace bool) bench.TrialResult) Report {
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
	return lead(t, all...)
}

func TestAnExtraNICOnAnotherNetworkIsOnlyAWarning(t *testing.T) {
	all := fakes(5)
	all[3].taken = healthy("mlx5_0", "mlx5_1", "mlx5_2")
	r := judged(t, all, func(own, partner fakeEnd, _ bool) bench.TrialResult {
		if own.nic != partner.nic {
			return bench.TrialResult{Error: "no route"}
		}
		return fullSpeed
	})
	assert.Equal(t, []string{"warning n4 mlx5_2: not tried", "warning n4 mlx5_2: most hosts have no such NIC"}, titles(r))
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
