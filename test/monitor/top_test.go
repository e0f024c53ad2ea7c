package monitor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/tool/top"
	"weft/test/built"
	"weft/test/netns"
)

// ring has ranks 0 and 1 on the first host, and 2 and 3 on the second.
func ring(t *testing.T, first, second *netns.Host) (ranks []*rank) {
	for i, on := range []*netns.Host{first, first, second, second} {
		ranks = append(ranks, start(t, on, fmt.Sprint("RANK=", i)))
	}
	for i, r := range ranks {
		connect(r, ranks[(i+1)%len(ranks)])
		transfer(r, ranks[(i+1)%len(ranks)], large)
	}
	return ranks
}

func saveAll(t *testing.T, hosts ...*netns.Host) (files []string) {
	for _, on := range hosts {
		file := filepath.Join(t.TempDir(), on.Name+".json")
		require.NoError(t, os.WriteFile(file, []byte(save(t, on)), 0o600))
		files = append(files, file)
	}
	return files
}

func TestSavedSnapshotsNameTheRankThatIsWaitedFor(t *testing.T) {
	t.Parallel()
	first, second := twoHosts(t)
	ranks := ring(t, first, second)
	follow := func(flags []string, hosts ...*netns.Host) string {
		return weft(t, first, append(append([]string{"top", "--min-wait=50ms"}, flags...), saveAll(t, hosts...)...)...)
	}
	verdict := func(hosts ...*netns.Host) top.Blocker {
		findings := parse(t, follow([]string{"--json"}, hosts...)).Blockers
		require.Len(t, findings, 1)
		return findings[0]
	}

	for _, i := range []int{0, 1, 3} {
		ranks[i].receive(small)
	}
	idle := verdict(first, second)
	assert.Equal(t, top.Idle, idle.Cause)
	assert.Equal(t, ranks[2].PID(), idle.Process.PID)
	text := follow(nil, first, second)
	assert.Contains(t, text, "All 3 others wait for rank 2 (node02:")
	assert.Contains(t, text, "node01 rank 1 -> node01 rank 0 -> node02 rank 3 -> node02 rank 2")
	assert.NotContains(t, text, "\x1b")

	missing := verdict(first)
	assert.Equal(t, top.Missing, missing.Cause)
	assert.Equal(t, "3", missing.Process.Rank)

	ranks[2].Stop()
	stopped := verdict(first, second)
	assert.Equal(t, top.Stopped, stopped.Cause)
	assert.Equal(t, idle.Process, stopped.Process)
	ranks[2].Resume()

	ranks[2].receive(small)
	cycle := verdict(first, second)
	assert.Equal(t, top.Cycle, cycle.Cause)
	assert.Len(t, cycle.Chain, 5)
}

func TestAFailoverShowsEverywhere(t *testing.T) {
	t.Parallel()
	first, second := twoHosts(t)
	directory := t.TempDir()
	sender, receiver := start(t, first, "NCCL_WEFT_EVENT_DIR="+directory), start(t, second)
	connect(sender, receiver)
	transfer(sender, receiver, large)
	first.Run("ip", "link", "set", "eth0", "down")
	transfer(sender, receiver, 2*large)

	text := weft(t, first, "top", "--once", "--interval=100ms")
	assert.Regexp(t, `node01 +eth0 +0 B +0 B +\d MB +0 B +1 +link down`, text)
	assert.Regexp(t, `node01 +eth1 +0 B +0 B +2 MB +0 B +0 +ok`, text)
	assert.Contains(t, text, "failover: node01 eth0 -> node02")
	assert.Regexp(t, `weft_failovers_total\{.*peer_host="node02".*rail="eth0".*\} 1\n`, weft(t, first, "metrics"))
	sender.Exit()
	assert.Equal(t, []string{"failover"}, kinds(readEvents(t, directory)))
}

func TestCountsOutliveTheCommAndNothingOutlivesTheProcess(t *testing.T) {
	t.Parallel()
	node := netns.New(t, "node")
	sender, receiver := start(t, node, "RANK=0"), start(t, node, "SLURM_PROCID=1")
	connect(sender, receiver)
	transfer(sender, receiver, small)
	transfer(sender, receiver, large)
	sender.must(order{Verb: doClose})

	var snapshots []monitor.Snapshot
	eventually(t, "both ends close", func() bool {
		snapshots = look(t, node).Snapshots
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
	node, second := netns.New(t, "node"), filepath.Join(t.TempDir(), "libnccl-net-copy.so")
	node.Run("cp", built.PlainLibrary(t), second)
	start(t, node).must(order{Verb: doLoad, Path: second})

	snapshots := look(t, node).Snapshots
	require.Len(t, snapshots, 2)
	assert.Equal(t, snapshots[0].Process, snapshots[1].Process)
	assert.Regexp(t, `weft_up gauge\nweft_up\{.*\} 1\n$`, weft(t, node, "metrics"))
}

// In a user namespace with no map, everybody is a stranger.
func TestStrangersAreNeitherAnsweredNorAsked(t *testing.T) {
	t.Parallel()
	node := netns.New(t, "node")
	startUnder(t, node, []string{"unshare", "--user"})
	snapshots := look(t, node).Snapshots
	require.Len(t, snapshots, 1)
	assert.Equal(t, monitor.Silent, snapshots[0].State)
	assert.Contains(t, snapshots[0].Problem, "only its own user")
	assert.Empty(t, snapshots[0].Rails)

	start(t, node)
	assert.Empty(t, node.Run("unshare", "--user", built.Command(t), "metrics"))
}

func TestAProcessWithNoDescriptorLeftAnswersAgainLater(t *testing.T) {
	t.Parallel()
	node := netns.New(t, "node")
	r := start(t, node)
	r.must(order{Verb: doExhaust})
	assert.Regexp(t, `weft_up\{.*\} 0\n`, weft(t, node, "metrics"))
	r.must(order{Verb: doRelease})
	assert.Regexp(t, `weft_up\{.*\} 1\n`, weft(t, node, "metrics"))
}
