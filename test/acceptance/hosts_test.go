package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
	"weft/test/internal/harness"
)

func TestHostsThatNeverArriveDieOrHangAreNamedAndTheOthersFinish(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 7, Rails: 1, Mbps: linkMbps}.Build(t)
	var tasks []*task
	for rank, host := range rack.Hosts[:6] {
		tasks = append(tasks, start(t, host, []string{
			"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=7", "SLURM_STEP_NODELIST=node[01-07]", fmt.Sprint("SLURM_PROCID=", rank),
		}, "--cluster", "--json", "--leader", "10.0.0.1", "--wait", "8s", "--timeout", "2s"))
	}
	tasks[0].awaitProgress(t, "round 1")
	require.NoError(t, tasks[2].Process.Kill())
	require.NoError(t, tasks[4].Process.Signal(unix.SIGSTOP))

	report := tasks[0].report(t, 1)
	assert.Equal(t, []string{"node07: never arrived", "node[03,05]: died or hung during the check"}, titles(report))
	assert.Equal(t, []string{"node03", "node05", "node07"}, report.BadHosts)
	for _, rank := range []int{0, 1, 3, 5} {
		assert.Equal(t, cluster.Finished, report.Hosts[rank].State)
		assert.Contains(t, []judge.Outcome{judge.Good, judge.Unsure}, report.Hosts[rank].NICs[0].Outcome)
	}
}

func TestMembersNameALeaderThatIsAbsentDiesOrHangs(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 2, Rails: 1, Mbps: linkMbps}.Build(t)
	alone := start(t, rack.Hosts[1], ranked(1, 2), "--cluster", "--wait", "1s").wait(t, 1)
	assert.Contains(t, alone.stderr.String(), "cannot join the leader, 10.0.0.1")

	for signal, words := range map[unix.Signal]string{unix.SIGKILL: "closed the connection", unix.SIGSTOP: "gave no answer"} {
		tasks := startAll(t, rack.Hosts, "--timeout", "1s")
		tasks[0].awaitProgress(t, "round 1")
		require.NoError(t, tasks[0].Process.Signal(signal))
		assert.Contains(t, tasks[1].wait(t, 1).stderr.String(), "its leader, node01 at 10.0.0.1:7471, "+words)
		_ = tasks[0].Process.Kill() // to free the port
		tasks[0].wait(t, -1)
	}
}

func TestWhatDiffersBetweenHostsFailsOnlyAStrictCheck(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 3, Rails: 1, Mbps: linkMbps}.Build(t)
	for status, strict := range []string{"--strict=false", "--strict"} {
		// There are two tasks on each host.
		var tasks []*task
		for rank := range 6 {
			environ := ranked(rank, 6)
			if rank/2 == 1 {
				environ = append(environ, "NCCL_WEFT_STALL_TIMEOUT=45s")
			}
			tasks = append(tasks, start(t, rack.Hosts[rank/2], environ, "--cluster", "--json", strict))
		}
		report := tasks[0].report(t, status)
		assert.Len(t, report.Hosts, 3)
		assert.Equal(t, []string{"node02: NCCL_WEFT_STALL_TIMEOUT differs from the other hosts'"}, titles(report))
		assert.Equal(t, []string{"node02"}[:status], report.BadHosts)
		for _, member := range tasks[1:] {
			member.wait(t, status)
		}
	}
}

func TestWithNoLauncherATokenAdmitsTheHostsAndTheirOwnFindingsAreFolded(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 3, Rails: 1, Mbps: linkMbps}.Build(t)
	join := func(host int, token string) *task {
		environ := []string{cluster.EnvToken + "=" + token, "NCCL_NET_PLUGIN=elsewhere"}
		return start(t, rack.Hosts[host], environ, "--cluster", "--json", "--hosts", "10.0.0.[1-3]")
	}
	leader := join(0, "open sesame")
	assert.Contains(t, join(1, "guess").wait(t, 1).stderr.String(), "has another "+cluster.EnvToken)
	join(1, "open sesame")
	join(2, `"open sesame"`+"\r")

	report := leader.report(t, 1)
	require.Len(t, report.Findings, 1)
	assert.Equal(t, "plugin", report.Findings[0].ID)
	assert.Contains(t, report.Findings[0].Title, "node[01-03]: ")
	assert.NotContains(t, leader.out.String()+leader.stderr.String(), "sesame")
}

// A launcher sends SIGTERM to all tasks once one has died, and may reach the leader last.
func TestACheckThatIsStoppedNamesOnlyTheHostThatDied(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 4, Rails: 1, Mbps: linkMbps}.Build(t)
	list := filepath.Join(t.TempDir(), "bad")
	tasks := startAll(t, rack.Hosts, "--bad-hosts", list)
	tasks[0].awaitProgress(t, "round 1")
	require.NoError(t, tasks[2].Process.Kill())
	tasks[2].wait(t, -1)
	for _, rank := range []int{3, 1, 0} {
		require.NoError(t, tasks[rank].Process.Signal(unix.SIGTERM))
		time.Sleep(100 * time.Millisecond)
	}

	assert.Equal(t, []string{"node03: died or hung during the check", "the check was stopped before it had finished"}, titles(tasks[0].report(t, 1)))
	written, err := os.ReadFile(list)
	require.NoError(t, err)
	assert.Equal(t, "node03\n", string(written))
	assert.Empty(t, tasks[1].wait(t, 1).stderr.String())
}
