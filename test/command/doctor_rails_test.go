package command

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/doctor/matrix"
	"weft/test/internal/harness"
)

// tryRails runs the trial between two hosts with two rails, of which the second has unequal MTUs.
func tryRails(t *testing.T, dropped string) (report matrix.Report, reachable [][]bool) {
	t.Helper()
	alpha, beta := harness.TwoHosts(t, 2)
	alpha.Run("ip", "link", "set", "eth1", "mtu", "9000")
	beta.Drop(dropped)
	// Either of the last two would hide a dead pair, if doctor left them as they are.
	environ := []string{"NCCL_IB_DISABLE=1", "NCCL_WEFT_FAILOVER=1", "NCCL_WEFT_RAILS=eth0+eth1"}

	listener := startDoctor(t, beta, environ, "--timeout", "2s", "--listen")
	caller := startDoctor(t, alpha, environ, "--timeout", "2s", "--json", "--connect", "10.0.1.2").wait(t, 1)
	listener.wait(t, 0)

	require.NoError(t, json.Unmarshal(caller.out.Bytes(), &report))
	t.Log(report.Text(false))
	for _, row := range report.Results {
		reachable = append(reachable, []bool{row[0].Reachable, row[1].Reachable})
	}
	return report, reachable
}

func TestDoctorMatrixShowsADeadPairAndUnequalMTUs(t *testing.T) {
	t.Parallel()
	report, reachable := tryRails(t, "ip saddr 10.0.0.1 ip daddr 10.0.1.2")
	require.Equal(t, [][]bool{{true, false}, {true, true}}, reachable)
	assert.Contains(t, report.Results[0][1].Error, "never reached")
	assert.Positive(t, report.Results[1][1].Latency)
	assert.Positive(t, report.Results[1][1].Bandwidth)
	assert.Empty(t, report.Results[1][1].Detour)
	assert.Contains(t, report.Results[1][0].Detour, "leaves by", "the two share no subnet")
	for _, words := range []string{"UNREACHABLE", "DETOUR", "NCCL_CROSS_NIC=0", "eth1 of alpha has 9000, eth1 of beta has 1500"} {
		assert.Contains(t, report.Text(false), words)
	}
}

func TestDoctorReachesTheSecondRailDespiteADeadFirst(t *testing.T) {
	t.Parallel()
	_, reachable := tryRails(t, "iifname eth0")
	assert.Equal(t, [][]bool{{false, false}, {false, true}}, reachable)
}
