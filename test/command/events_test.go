package command

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/test/internal/harness"
)

func readEvents(t *testing.T, directory string) (all []monitor.Event) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(directory, "*"))
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for line := range bytes.Lines(text) {
			var event monitor.Event
			require.NoError(t, json.Unmarshal(line, &event))
			all = append(all, event)
		}
	}
	return all
}

func kinds(all []monitor.Event) (names []string) {
	for _, event := range all {
		names = append(names, event.Kind)
	}
	return names
}

func TestStallsAndErrorsAreRecorded(t *testing.T) {
	t.Parallel()
	node, directory := harness.NewHost(t, "node"), filepath.Join(t.TempDir(), "made", "on", "demand")
	sender := startRank(t, node, "RANK=7", "NCCL_WEFT_STALL_TIMEOUT=200ms", "NCCL_WEFT_EVENT_DIR="+directory)
	receiver := startRank(t, node)
	send, recv := harness.Connect(t, sender, receiver)
	harness.Transfer(t, send, recv, small)
	post(t, recv, large)
	saveReport(t, node) // time for the grant to leave
	require.DirExists(t, directory)

	receiver.Stop()
	stalled := post(t, send, large)
	harness.Await(t, harness.Timeout, "a stall", func() bool { return liveReport(t, node).Snapshots[1].Stalls > 0 })
	receiver.Kill()
	require.Error(t, harness.Attempt(t, stalled))
	sender.Exit()

	all := readEvents(t, directory)
	require.Len(t, all, len(sender.Warnings()))
	assert.Equal(t, "stall", all[0].Kind)
	last := all[len(all)-1]
	assert.Equal(t, "error", last.Kind)
	assert.Equal(t, sender.Warnings()[len(all)-1], "NET/weft "+last.Message)
	assert.Equal(t, monitor.PeerEnded, last.PeerState)
	assert.Equal(t, "node", last.Host)
	assert.Equal(t, "7", last.Rank)
	assert.Equal(t, sender.PID(), last.PID)
	assert.WithinDuration(t, time.Now(), last.Time, harness.Timeout)
}

func TestAWaitForALinkIsMarkedAsOne(t *testing.T) {
	t.Parallel()
	first, second := harness.TwoHosts(t, 1)
	directory := t.TempDir()
	j := harness.JobSpec{A: harness.RankSpec{Host: first, Env: []string{"NCCL_WEFT_EVENT_DIR=" + directory}}, B: harness.RankSpec{Host: second}}.Start(t)
	first.Run("ip", "link", "set", "eth0", "down")
	j.Await("a wait in the log", func() bool {
		return slices.ContainsFunc(readEvents(t, directory), func(e monitor.Event) bool { return e.Waits })
	})
	j.A.Kill()
	j.B.Kill()
}

func TestOnlyAProcessWithAnEventLeavesAFile(t *testing.T) {
	t.Parallel()
	node, directory := harness.NewHost(t, "node"), t.TempDir()
	startRank(t, node, "NCCL_WEFT_EVENT_DIR="+directory).Exit()
	assert.Empty(t, node.Run("ls", "-A", directory))

	startRank(t, node, "NCCL_WEFT_EVENT_DIR="+directory, "NCCL_WEFT_WORKERS=many").Exit()
	all := readEvents(t, directory)
	require.Equal(t, []string{"error"}, kinds(all))
	assert.Contains(t, all[0].Message, `offers no device on node: NCCL_WEFT_WORKERS="many"`)
}

func TestRunningOutOfDescriptorsIsRecorded(t *testing.T) {
	t.Parallel()
	node, directory := harness.NewHost(t, "node"), t.TempDir()
	r := startRank(t, node, "NCCL_WEFT_EVENT_DIR="+directory)
	r.ExhaustDescriptors(0)
	_, err := r.TryListen(0)
	require.Error(t, err)
	r.Exit()
	all := readEvents(t, directory)
	require.Len(t, all, 1)
	assert.Contains(t, all[0].Message, "out of file descriptors")
}

func TestAnUnusableDirectoryIsOneWarning(t *testing.T) {
	t.Parallel()
	r := startRank(t, harness.NewHost(t, "node"), "NCCL_WEFT_EVENT_DIR=/dev/null/events")
	send, recv := harness.Connect(t, r, r)
	harness.Await(t, harness.Timeout, "a warning", func() bool {
		harness.Transfer(t, send, recv, small)
		return len(r.Warnings()) > 0
	})
	r.Exit()
	assert.Equal(t, []string{`NET/weft NCCL_WEFT_EVENT_DIR="/dev/null/events" cannot be used on node, so events are not recorded: ` +
		"mkdir /dev/null: not a directory"}, r.Warnings())
}

func TestAContainersRootOpensItsFolderToNobody(t *testing.T) {
	t.Parallel()
	directory := filepath.Join(t.TempDir(), "events")
	require.NoError(t, os.Chmod(filepath.Dir(directory), 0o755))
	harness.RankSpec{Wrapper: []string{"unshare", "--user", "--map-root-user"}, Env: []string{"NCCL_WEFT_EVENT_DIR=" + directory}}.Start(t).Exit()
	made, err := os.Stat(directory)
	require.NoError(t, err)
	assert.Zero(t, made.Mode().Perm()&0o002)
}
