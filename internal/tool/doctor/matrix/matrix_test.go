package matrix

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/preflight"
	"weft/internal/tool/bench"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
)

func TestEachKindOfFailureHasItsFinding(t *testing.T) {
	good, dead := bench.PairResult{Reachable: true, Latency: 2, Bandwidth: 24}, bench.PairResult{Error: "never reached"}
	two := bench.Inventory{Host: "node1", Rails: []bench.Rail{{Name: "mlx5_0"}, {Name: "mlx5_1\x1b[2J"}}}
	for _, c := range []struct {
		results  [][]bench.PairResult
		crossNIC string
		wanted   string
	}{
		{[][]bench.PairResult{{good, good}, {good, good}}, "", "0 problems, 0 warnings"},
		{[][]bench.PairResult{{good, dead}, {dead, good}}, "", "PROBLEM: some rails do not reach"},
		{[][]bench.PairResult{{good, dead}, {dead, good}}, "0", "NOTE: some rails do not reach"},
		{[][]bench.PairResult{{good, good}, {good, dead}}, "0", "PROBLEM: a rail does not reach its counterpart"},
		{[][]bench.PairResult{{good, good}, {good, {Latency: 2, Error: "hung"}}}, "", "PROBLEM: small messages pass"},
		{[][]bench.PairResult{{good, good}, {good, {Untried: true, Error: "hung"}}}, "", "NOT TRIED"},
		{[][]bench.PairResult{{good, good}, {good, {Reachable: true, Detour: "leaves by eth0"}}}, "", "WARNING: a rail reaches its counterpart only"},
		{[][]bench.PairResult{{good, {Reachable: true, Detour: "leaves by eth0"}}, {good, good}}, "", "0 problems, 0 warnings"},
		{[][]bench.PairResult{{good}, {good}}, "", "WARNING: the hosts differ in their number of rails"},
	} {
		there := bench.Inventory{Host: "node2", Rails: two.Rails[:len(c.results[0])]}
		env := config.Environment{"NCCL_CROSS_NIC": {Value: c.crossNIC}}
		text := NewReport(bench.Pairs{Here: two, There: there, Results: c.results}, env.Lookup).Text(false)
		assert.Contains(t, text, c.wanted)
		assert.NotContains(t, text, "\x1b")
	}
}

func TestTCPMayNotStandInForAnRDMARail(t *testing.T) {
	for backend, want := range map[config.Backend][]string{
		config.BackendIB:  {"NCCL_WEFT_BACKEND=ib"},
		config.BackendOFI: {"NCCL_WEFT_BACKEND=ofi"},
		config.BackendTCP: nil,
	} {
		weft := probe.Plugin{Startup: preflight.Startup{Backend: backend}, Devices: []probe.Device{{Name: "nic"}}}
		trial, err := Prepare(bench.Options{}, probe.Facts{Weft: weft}, doctor.Report{}, time.Second)
		require.NoError(t, err)
		assert.Equal(t, want, trial.Rails[0].Environ)
	}
}
