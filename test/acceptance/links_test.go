package acceptance

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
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
		t.Run(fmt.Sprint(mbps, " Mbps"), func(t *testing.T) {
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

// With strict ARP, nothing passes over swapped cables, and only a trace tells them from dead ones.
func TestLinksThatCarryNothingAreToldApart(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 9, Rails: 2, Mbps: linkMbps, StrictARP: true}.Build(t)
	rack.Swap(rack.Hosts[2], 0, 1)
	rack.DropAtPort(rack.Hosts[4], 1, "")
	rack.DropAtPort(rack.Hosts[6], 1, "meta length > 1400")
	rack.Hosts[8].Run("ip", "link", "set", "eth1", "down")
	// The check's own connections need a network that works.
	management := rack.Hosts[0].NewSwitch()
	var tasks []*task
	for rank, host := range rack.Hosts {
		management.Plug(host, "mgmt", fmt.Sprintf("10.9.0.%d/24", rank+1))
	}
	for rank, host := range rack.Hosts {
		environ := append(ranked(rank, len(rack.Hosts)), "NCCL_SOCKET_IFNAME=eth")
		tasks = append(tasks, start(t, host, environ, "--cluster", "--json", "--leader", "10.9.0.1", "--timeout", "2s"))
	}
	report := tasks[0].report(t, 1)
	assert.Subset(t, titles(report), []string{
		"node03 eth0, eth1: cables are swapped",
		"node05 eth1: the link carries nothing",
		"node07 eth1: small messages pass, but large ones do not",
		"node09 eth1: the NIC is missing or down",
	})
	assert.Equal(t, []string{"node03", "node05", "node07", "node09"}, report.BadHosts)
	assert.NotRegexp(t, `node0[12468]`, report.FindingList().Text(false), "no partner is named")
	assert.Equal(t, "weft: node05: node05 eth1: the link carries nothing\n", tasks[4].wait(t, 1).stderr.String())
	assert.Empty(t, tasks[1].wait(t, 1).stderr.String())
}

func TestAHostThatIsShortOfCPUIsNoSlowLink(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 3, Rails: 1, Mbps: 200}.Build(t)
	tasks := startAll(t, rack.Hosts, "--strict")
	// As under a CPU quota, the processes that send and receive run for a tenth of the time.
	signal := func(signal unix.Signal) {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", tasks[2].Process.Pid))
		for _, list := range lists {
			for child := range strings.FieldsSeq(sysroot.Live.Text(list)) {
				if pid, err := strconv.Atoi(child); err == nil {
					_ = unix.Kill(pid, signal) // it may have ended
				}
			}
		}
	}
	tasks[0].awaitProgress(t, "round 1")
	for tasks[0].isAtWork() {
		signal(unix.SIGSTOP)
		time.Sleep(180 * time.Millisecond)
		signal(unix.SIGCONT)
		time.Sleep(20 * time.Millisecond)
	}
	report := tasks[0].report(t, 0)
	assert.Empty(t, report.Findings)
	assert.Less(t, report.Hosts[2].NICs[0].SendGbps, 0.7*0.2, "the host was held back")
}
