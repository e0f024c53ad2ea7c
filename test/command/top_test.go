package command

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/test/internal/harness"
)

// ring has ranks 0 and 1 on the first host, and 2 and 3 on the second. It returns the receiving end of each.
func ring(t *testing.T, first, second *harness.Host) []*harness.End {
	var ranks []*harness.Rank
	for i, on := range []*harness.Host{first, first, second, second} {
		ranks = append(ranks, startRank(t, on, fmt.Sprint("RANK=", i)))
	}
	ends := make([]*harness.End, len(ranks))
	for i, r := range ranks {
		next := (i + 1) % len(ranks)
		send, recv := harness.Connect(t, r, ranks[next])
		harness.Transfer(t, send, recv, large)
		ends[next] = recv
	}
	return ends
}

func saveAll(t *testing.T, hosts ...*harness.Host) (files []string) {
	for _, on := range hosts {
		file := filepath.Join(t.TempDir(), on.Name+".json")
		require.NoError(t, os.WriteFile(file, []byte(saveReport(t, on)), 0o600))
		files = append(files, file)
	}
	return files
}

func TestSavedSnapshotsNameTheRankThatIsWaitedFor(t *testing.T) {
	t.Parallel()
	first, second := harness.TwoHosts(t, 2)
	ranks := ring(t, first, second)
	follow := func(flags []string, hosts ...*harness.Host) string {
		output, err := first.Command(slices.Concat([]string{harness.Command(t), "top", "--min-wait=50ms"}, flags, saveAll(t, hosts...))...).CombinedOutput()
		require.EqualError(t, err, "exit status 1", "%s", output)
		return string(output)
	}
	finding := func(hosts ...*harness.Host) monitor.Verdict {
		findings := parseReport(t, follow([]string{"--json"}, hosts...)).Blockers
		require.Len(t, findings, 1)
		return findings[0]
	}

	for _, i := range []int{0, 1, 3} {
		post(t, ranks[i], small)
	}
	idle := finding(first, second)
	assert.Equal(t, monitor.CauseIdle, idle.Cause)
	assert.Equal(t, ranks[2].PID(), idle.Process.PID)
	text := follow(nil, first, second)
	assert.Contains(t, text, "All 3 others wait for rank 2 (beta:")
	assert.Contains(t, text, "alpha rank 1 -> alpha rank 0 -> beta rank 3 -> beta rank 2")
	assert.NotContains(t, text, "\x1b")

	missing := finding(first)
	assert.Equal(t, monitor.CauseMissing, missing.Cause)
	assert.Equal(t, "3", missing.Process.Rank)

	ranks[2].Stop()
	stopped := finding(first, second)
	assert.Equal(t, monitor.CauseStopped, stopped.Cause)
	assert.Equal(t, idle.Process, stopped.Process)
	ranks[2].Resume()

	post(t, ranks[2], small)
	cycle := finding(first, second)
	assert.Equal(t, monitor.CauseCycle, cycle.Cause)
	assert.Len(t, cycle.Chain, 5)
}

func TestAFailoverShowsEverywhere(t *testing.T) {
	t.Parallel()
	first, second := harness.TwoHosts(t, 2)
	directory := t.TempDir()
	sender, receiver := startRank(t, first, "NCCL_WEFT_EVENT_DIR="+directory), startRank(t, second)
	send, recv := harness.Connect(t, sender, receiver)
	harness.Transfer(t, send, recv, large)
	first.Run("ip", "link", "set", "eth0", "down")
	harness.Transfer(t, send, recv, 2*large)

	text := weft(t, first, "top", "--once", "--interval=100ms")
	assert.Regexp(t, `alpha +eth0 +0 B +0 B +\d MB +0 B +1 +link down`, text)
	assert.Regexp(t, `alpha +eth1 +0 B +0 B +6 MB +0 B +0 +ok`, text)
	assert.Contains(t, text, "failover: alpha eth0 -> beta")
	assert.Regexp(t, `weft_failovers_total\{.*peer_host="beta".*rail="eth0".*\} 1\n`, weft(t, first, "metrics", "--peers"))
	sender.Exit()
	assert.Equal(t, []string{"failover"}, kinds(readEvents(t, directory)))
}

func TestCountsOutliveTheCommAndNothingOutlivesTheProcess(t *testing.T) {
	t.Parallel()
	node := harness.NewHost(t, "node")
	sender, receiver := startRank(t, node, "RANK=0"), startRank(t, node, "SLURM_PROCID=1")
	send, recv := harness.Connect(t, sender, receiver)
	harness.Transfer(t, send, recv, small)
	harness.Transfer(t, send, recv, large)
	send.Close()

	var snapshots []monitor.Snapshot
	harness.Await(t, harness.Timeout, "both ends close", func() bool {
		snapshots = liveReport(t, node).Snapshots
		require.Len(t, snapshots, 2)
		return snapshots[0].Comms+snapshots[1].Comms == 0
	})
	assert.Equal(t, []monitor.Flow{{Rail: "lo", Peer: snapshots[1].Process, Sent: small + large}}, snapshots[0].Flows)
	assert.Equal(t, []monitor.Flow{{Rail: "lo", Peer: snapshots[0].Process, Received: small + large}}, snapshots[1].Flows)

	sender.Exit()
	receiver.Kill()
	assert.NotContains(t, node.Run("cat", "/proc/net/unix"), "weft")
	assert.Contains(t, weft(t, node, "top", "--once", "--interval=100ms"), "No process that uses weft was found")
}

func TestTwoCopiesOfTheLibraryAreOneProcess(t *testing.T) {
	t.Parallel()
	node, second := harness.NewHost(t, "node"), filepath.Join(t.TempDir(), "libnccl-net-copy.so")
	node.Run("cp", harness.PlainLibrary(t), second)
	r := startRank(t, node)
	r.Library = second
	r.Init()

	snapshots := liveReport(t, node).Snapshots
	require.Len(t, snapshots, 2)
	assert.Equal(t, snapshots[0].Process, snapshots[1].Process)
	assert.Regexp(t, `weft_up gauge\nweft_up\{.*\} 1\n$`, weft(t, node, "metrics"))
}

// In a user namespace with no map, everybody is a stranger.
func TestStrangersAreNeitherAnsweredNorAsked(t *testing.T) {
	t.Parallel()
	node := harness.NewHost(t, "node")
	startRankUnder(t, node, []string{"unshare", "--user"})
	snapshots := liveReport(t, node).Snapshots
	require.Len(t, snapshots, 1)
	assert.Equal(t, monitor.Silent, snapshots[0].State)
	assert.Contains(t, snapshots[0].Problem, "only its own user")
	assert.Empty(t, snapshots[0].Rails)

	startRank(t, node)
	assert.Empty(t, node.Run("unshare", "--user", harness.Command(t), "metrics"))
}

func TestAProcessWithNoDescriptorLeftAnswersAgainLater(t *testing.T) {
	t.Parallel()
	node := harness.NewHost(t, "node")
	r := startRank(t, node)
	r.ExhaustDescriptors(0)
	assert.Regexp(t, `weft_up\{.*\} 0\n`, weft(t, node, "metrics"))
	r.ReleaseDescriptors()
	assert.Regexp(t, `weft_up\{.*\} 1\n`, weft(t, node, "metrics"))
}
