package acceptance

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/doctor/matrix"
	"weft/test/internal/harness"
)

// tryPair runs the form for two hosts, from the first to the second. NCCL need not be set up to use weft.
func tryPair(t *testing.T, hosts []*harness.Host, address string, status int) (report matrix.Report) {
	t.Helper()
	// Either of the last two would hide a dead pair, if doctor left them as they are.
	environ := []string{"NCCL_NET_PLUGIN=", "NCCL_WEFT_FAILOVER=1"}
	if len(hosts[0].Interfaces) > 1 {
		environ = append(environ, "NCCL_WEFT_RAILS=eth0+eth1")
	}
	listener := start(t, hosts[1], environ, "--timeout", "2s", "--listen")
	listener.awaitProgress(t, "waiting at")
	caller := start(t, hosts[0], environ, "--timeout", "2s", "--json", "--connect", address).wait(t, status)
	listener.wait(t, 0)
	require.NoError(t, json.Unmarshal([]byte(caller.out.String()), &report))
	t.Log(report.Text(false))
	return report
}

func reachable(report matrix.Report) (rows [][]bool) {
	for _, row := range report.Results {
		rows = append(rows, []bool{row[0].Reachable, row[1].Reachable})
	}
	return rows
}

func TestTwoHostsShowADeadPairAndUnequalMTUs(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 2)
	alpha.Run("ip", "link", "set", "eth1", "mtu", "9000")
	beta.Drop("ip saddr 10.0.0.1 ip daddr 10.0.1.2")

	report := tryPair(t, []*harness.Host{alpha, beta}, "10.0.1.2", 1)
	require.Equal(t, [][]bool{{true, false}, {true, true}}, reachable(report))
	assert.Contains(t, report.Results[0][1].Error, "never reached")
	assert.Positive(t, report.Results[1][1].Latency)
	assert.Positive(t, report.Results[1][1].Bandwidth)
	assert.Empty(t, report.Results[1][1].Detour)
	assert.Equal(t, "alpha eth1 sends by eth0", report.Results[1][0].Detour, "the two share no subnet")
	assert.Zero(t, report.Results[1][0].Bandwidth)
	for _, words := range []string{"UNREACHABLE", "DETOUR", "NCCL_CROSS_NIC=0", "WARNING: the hosts differ in the MTU on eth1", "alpha eth1: MTU 9000"} {
		assert.Contains(t, report.Text(false), words)
	}
}

func TestTwoHostsReachTheSecondRailDespiteADeadFirst(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 2)
	beta.Drop("iifname eth0")
	report := tryPair(t, []*harness.Host{alpha, beta}, "10.0.1.2", 1)
	assert.Equal(t, [][]bool{{false, false}, {false, true}}, reachable(report))
	require.Equal(t, 1, report.Findings.Count("problem")+report.Findings.Count("warning"))
	assert.Equal(t, "alpha,beta eth0: the link carries nothing", report.Findings[0].Title)
}

func TestTwoHostsAreJudgedAsAClusterIs(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct {
		rails  int
		breaks func(*harness.Rack)
	}{
		"node[01-02] eth1: the link is slow":              {2, func(r *harness.Rack) { r.Limit(r.Hosts[1], 1, 10) }},
		"eth0: all links are far below their rated speed": {1, func(r *harness.Rack) { r.Limit(r.Hosts[1], 0, 10) }}, // a veth says 10 Gb/s
		"node[01-02] eth1: the link loses packets":        {2, func(r *harness.Rack) { r.DropAtPort(r.Hosts[1], 1, tenPercent) }},
		"node[01-02]: cables are swapped":                 {2, func(r *harness.Rack) { r.Swap(r.Hosts[1], 0, 1) }},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			rack := harness.RackSpec{Hosts: 2, Rails: c.rails, Mbps: 100}.Build(t)
			c.breaks(rack)
			report := tryPair(t, rack.Hosts, "10.0.0.2", 1)
			require.NotEmpty(t, report.Findings)
			assert.Equal(t, title, report.Findings[0].Title)
			assert.Equal(t, 1, report.Findings.Count("problem")+report.Findings.Count("warning"))
		})
	}
}

// Without IPv6, nothing keeps two NICs of one subnet apart, and the plugin cannot see where its packets arrive.
func TestNoFigureIsGivenToANICThatDidNotCarryTheBytes(t *testing.T) {
	t.Parallel()
	alpha := harness.NewHost(t, "alpha")
	beta, shared := alpha.Neighbour("beta"), alpha.NewSwitch()
	for n, host := range []*harness.Host{alpha, beta} {
		for rail := range 2 {
			shared.Plug(host, fmt.Sprint("eth", rail), fmt.Sprintf("10.0.0.%d%d/24", n+1, rail))
			host.Shape(fmt.Sprint("eth", rail), "50mbit", "1m")
		}
	}
	report := tryPair(t, []*harness.Host{alpha, beta}, "10.0.0.20", 0)
	assert.Equal(t, "alpha eth1 sends by eth0", report.Results[1][1].Detour)
	assert.Zero(t, report.Results[1][1].Bandwidth)

	bench := func(host *harness.Host, arguments ...string) *task {
		return startWeft(t, host, nil, append([]string{"bench", "--device", "eth1", "--pause", "1ms"}, arguments...)...)
	}
	bench(beta, "--listen", ":7470").awaitProgress(t, "waiting at")
	table := bench(alpha, "--connect", "10.0.0.20:7470", "--quick", "--rounds", "1", "--sizes", "64k").wait(t, 0)
	assert.Contains(t, table.out.String(), "DETOUR: these are not the figures of eth1. The bytes left by eth0.")
}
