package acceptance

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/cluster/judge"
	"weft/test/internal/harness"
)

var (
	healthyHosts = flag.Int("hosts", 5, "hosts of the healthy cluster")
	healthyRuns  = flag.Int("runs", 1, "checks of the healthy cluster")
)

const tenPercent = "numgen random mod 10 == 0"

func TestFourFaultsAmong64HostsAreNamedAndNothingElse(t *testing.T) {
	rack := harness.RackSpec{Hosts: 64, Rails: 2, Mbps: linkMbps}.Build(t)
	rack.Limit(rack.Hosts[6], 1, linkMbps/2)
	rack.DropAtPort(rack.Hosts[22], 1, tenPercent)
	rack.Hosts[38].Run("ip", "link", "set", "eth0", "mtu", "1400")
	rack.Swap(rack.Hosts[54], 0, 1)
	list := filepath.Join(t.TempDir(), "bad")

	report := check(t, rack.Hosts, 1, "--bad-hosts", list)
	assert.Equal(t, []string{
		"node55 eth0, eth1: cables are swapped",
		"node23 eth1: the link loses packets",
		"node07 eth1: the link is slow",
		"node39 eth0: the MTU differs from the other hosts'",
	}, titles(report))
	assert.Equal(t, 4, report.ScreeningRounds)
	written, err := os.ReadFile(list)
	require.NoError(t, err)
	assert.Equal(t, "node07,node23,node39,node55\n", string(written))
}

func TestAHealthyClusterGetsNoFinding(t *testing.T) {
	t.Parallel()
	for _, mbps := range []int{linkMbps, 0} {
		t.Run(fmt.Sprint(mbps, " Mb/s"), func(t *testing.T) {
			rack := harness.RackSpec{Hosts: *healthyHosts, Rails: 2, Mbps: mbps}.Build(t)
			for range *healthyRuns {
				report := check(t, rack.Hosts, 0, "--strict")
				assert.Empty(t, report.Findings)
				for _, host := range report.Hosts {
					for _, nic := range host.NICs {
						assert.Contains(t, []judge.Outcome{judge.Good, judge.Unsure}, nic.Outcome)
						assert.Positive(t, min(nic.SendGbps, nic.ReceiveGbps), "%s %s", host.Name, nic.Name)
					}
				}
			}
		})
	}
}
