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

func TestMembersNameALeaderThatIsAbsentOrDies(t *testing.T) {
	t.Parallel()
	rack := harness.RackSpec{Hosts: 2, Rails: 1, Mbps: linkMbps}.Build(t)
	alone := start(t, rack.Hosts[1], ranked(1, 2), "--cluster", "--wait", "1s").wait(t, 1)
	assert.Contains(t, alone.stderr.String(), "cannot join the leader, 10.0.0.1")

	tasks := startAll(t, rack.Hosts)
	tasks[0].awaitProgress(t, "round 1")
	require.NoError(t, tasks[0].Process.Kill())
	assert.Contains(t, tasks[1].wait(t, 1).stderr.String(), "its leader, node01 at 10.0.0.1:7471, closed the connection")
}

// One check's leader hangs until its members give up. Another check is suspended for longer, as a scheduler may do.
func TestAPauseIsHeldOnlyAgainstALeaderThatAloneHung(t *testing.T) {
	t.Parallel()
	signal := func(signal unix.Signal, tasks ...*task) {
		for _, one := range tasks {
			require.NoError(t, one.Process.Signal(signal))
		}
	}
	begin := func(hosts int) []*task {
		rack := harness.RackSpec{Hosts: hosts, Rails: 1, Mbps: linkMbps}.Build(t)
		tasks := startAll(t, rack.Hosts, "--timeout", "1s", "--rated-gbps", "0.01")
		tasks[0].awaitProgress(t, "round 1")
		return tasks
	}
	suspended := begin(2)
	signal(unix.SIGSTOP, suspended...)
	hung := begin(3)
	signal(unix.SIGSTOP, hung[0])
	for _, member := range hung[1:] {
		assert.Contains(t, member.wait(t, 1).stderr.String(), "its leader, node01 at 10.0.0.1:7471, gave no answer")
	}
	signal(unix.SIGCONT, append(suspended, hung[0])...)

	assert.Equal(t, []string{"node01"}, hung[0].report(t, 1).BadHosts)
	assert.Empty(t, suspended[0].report(t, 0).Findings)
}

func TestAFileThatCannotBeWrittenEndsAllTasksBeforeTheCheck(t *testing.T) {
	t.Parallel()
	rack, folder := harness.RackSpec{Hosts: 2, Rails: 1, Mbps: linkMbps}.Build(t), t.TempDir()
	old := filepath.Join(folder, "old")
	require.NoError(t, os.WriteFile(old, []byte("node09\n"), 0o600))
	for html, words := range map[string]string{folder + "/none/page": "no such file", folder: "is a directory", old + "\r": "name the same file"} {
		tasks := startAll(t, rack.Hosts, "--bad-hosts", old, "--html", html)
		assert.Regexp(t, "^weft: --html.*"+words, tasks[0].wait(t, 1).stderr.String())
		assert.Empty(t, tasks[1].wait(t, 1).stderr.String())
		kept, err := os.ReadFile(old)
		require.NoError(t, err)
		assert.Equal(t, "node09\n", string(kept))
	}
}

func TestTheFilesAreWrittenThoughNobodyReadsTheReport(t *testing.T) {
	t.Parallel()
	list := filepath.Join(t.TempDir(), "bad")
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	defer writer.Close()
	leader := harness.NewHost(t, "alone").Command(harness.Command(t), "doctor", "--cluster", "--hosts", "1", "--bad-hosts", list)
	leader.Stdout = writer
	require.Error(t, leader.Run())
	assert.FileExists(t, list)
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
