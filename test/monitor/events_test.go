package monitor

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/test/netns"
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
	node, directory := netns.New(t, "node"), filepath.Join(t.TempDir(), "made", "on", "demand")
	sender := start(t, node, "RANK=7", "NCCL_WEFT_STALL_TIMEOUT=200ms", "NCCL_WEFT_EVENT_DIR="+directory)
	receiver := start(t, node)
	connect(sender, receiver)
	transfer(sender, receiver, small)
	receiver.receive(large)
	save(t, node) // time for the grant to leave
	require.DirExists(t, directory)

	receiver.Stop()
	sender.send(large)
	eventually(t, "a stall", func() bool { return look(t, node).Snapshots[1].Stalls > 0 })
	receiver.Kill()
	require.NotEmpty(t, sender.call(order{Verb: doFinish}).Failure)
	sender.Exit()

	all := readEvents(t, directory)
	require.Len(t, all, len(sender.warnings))
	assert.Equal(t, "stall", all[0].Kind)
	last := all[len(all)-1]
	assert.Equal(t, "error", last.Kind)
	assert.Equal(t, sender.warnings[len(all)-1], "NET/weft "+last.Message)
	assert.Equal(t, "node", last.Host)
	assert.Equal(t, "7", last.Rank)
	assert.Equal(t, sender.PID(), last.PID)
	assert.WithinDuration(t, time.Now(), last.Time, patience)
}

func TestOnlyAProcessWithSomethingToSayLeavesAFile(t *testing.T) {
	t.Parallel()
	node, directory := netns.New(t, "node"), t.TempDir()
	start(t, node, "NCCL_WEFT_EVENT_DIR="+directory).Exit()
	assert.Empty(t, node.Run("ls", "-A", directory))

	start(t, node, "NCCL_WEFT_EVENT_DIR="+directory, "NCCL_WEFT_WORKERS=many").Exit()
	all := readEvents(t, directory)
	require.Equal(t, []string{"error"}, kinds(all))
	assert.Contains(t, all[0].Message, `offers no device on node: NCCL_WEFT_WORKERS="many"`)
}

func TestRunningOutOfDescriptorsIsRecorded(t *testing.T) {
	t.Parallel()
	node, directory := netns.New(t, "node"), t.TempDir()
	r := start(t, node, "NCCL_WEFT_EVENT_DIR="+directory)
	r.must(order{Verb: doExhaust})
	require.NotEmpty(t, r.call(order{Verb: doListen}).Failure)
	r.Exit()
	all := readEvents(t, directory)
	require.Len(t, all, 1)
	assert.Contains(t, all[0].Message, "out of file descriptors")
}

func TestAnUnusableDirectoryIsOneWarning(t *testing.T) {
	t.Parallel()
	r := start(t, netns.New(t, "node"), "NCCL_WEFT_EVENT_DIR=/dev/null/events")
	connect(r, r)
	eventually(t, "a warning", func() bool {
		transfer(r, r, small)
		return len(r.warnings) > 0
	})
	r.Exit()
	assert.Equal(t, []string{`NET/weft NCCL_WEFT_EVENT_DIR="/dev/null/events" cannot be used on node, so events are not recorded: ` +
		"mkdir /dev/null: not a directory"}, r.warnings)
}
