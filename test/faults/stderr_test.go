package faults

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// loggerOff is how NCCL runs by default.
const loggerOff = "NCCL_DEBUG="

// printedLines ends the rank, and returns the lines of its standard error.
func printedLines(r *harness.Rank) []string {
	r.TakeWarnings()
	r.Exit()
	return strings.FieldsFunc(r.TakeOutput(), func(c rune) bool { return c == '\n' })
}

func TestAHealthyJobPrintsNothing(t *testing.T) {
	t.Parallel()
	sender, receiver := start(t, loggerOff, "NCCL_WEFT_WORKER=misspelt"), start(t, loggerOff)
	send, recv := exchange(t, sender, receiver)
	send.Close()
	recv.Close()
	oneHost := start(t, loggerOff, "NCCL_PROTO=LL128")
	for _, r := range []*harness.Rank{sender, receiver, oneHost} {
		assert.Empty(t, printedLines(r))
	}
}

func TestARefusalIsPrintedOnceHoweverManyConnectionsFail(t *testing.T) {
	t.Parallel()
	a, b := start(t, loggerOff, "NCCL_PROTO=LL"), start(t, loggerOff, "NCCL_PROTO=Simple")
	for range 3 {
		refuse(t, a, b)
		refuse(t, b, a)
	}
	for _, r := range []*harness.Rank{a, b} {
		lines := printedLines(r)
		require.Len(t, lines, 1)
		assert.Regexp(t, "^weft: refused: .*Set NCCL_PROTO=Simple on every rank$", lines[0])
	}
}

func TestAKilledPeerIsPrintedOnce(t *testing.T) {
	t.Parallel()
	survivor, victim := start(t, loggerOff), start(t)
	send, _ := exchange(t, survivor, victim)
	_, recv := exchange(t, victim, survivor)
	victim.Kill()
	harness.FailWithin(t, promptly, nccl.RemoteError, send.Message(large), recv.Message(large))
	lines := printedLines(survivor)
	require.Len(t, lines, 1)
	assert.Regexp(t, "^weft: lost its connection with .*has exited or was killed", lines[0])
}

func TestWhenStandardErrorIsUsed(t *testing.T) {
	t.Parallel()
	for settings, lines := range map[string]int{
		loggerOff: 1, "NCCL_DEBUG=VERSION": 1, "NCCL_DEBUG=info": 0,
		loggerOff + " NCCL_WEFT_STDERR=off": 0, loggerOff + " NCCL_NET=Socket": 0,
	} {
		t.Run(settings, func(t *testing.T) {
			printed := printedLines(start(t, append(strings.Fields(settings), "NCCL_WEFT_WORKERS=many")...))
			require.Len(t, printed, lines)
			for _, line := range printed {
				assert.Regexp(t, `^weft: not in use on .*NCCL_WEFT_WORKERS="many"`, line)
			}
		})
	}
}

func TestWhatTheProgramSetsAndWillFailOnIsPrintedAtStartUp(t *testing.T) {
	for assignment, words := range map[string]string{
		"NCCL_GRAPH_FILE=/dev/zero": "it is a device", "NCCL_BUFFSIZE=8M": "Write NCCL_BUFFSIZE=8388608", "NCCL_ALGO=Rnig": "Write NCCL_ALGO=Ring",
	} {
		r := harness.RankSpec{Env: []string{loggerOff}}.Spawn(t)
		r.Setenv(assignment)
		r.Init()
		r.WarnedOnce(words)
		lines := printedLines(r)
		require.Len(t, lines, 1)
		assert.Regexp(t, "^weft: the job may fail on .*"+words, lines[0])
	}
}

func TestStartUpWarnsOfWhatNCCLPassesOverInSilence(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	start(t, "NCCL_TOPO_FILE="+pipe).WarnedOnce("NCCL_TOPO_FILE", "it is a pipe")
	start(t, "NCCL_TOPO_FILE="+pipe+".gone").WarnedOnce("NCCL_TOPO_FILE", "no such file")

	node, rack := harness.TwoHosts(t, 0)
	node.Join(rack, "enx02", "169.254.3.1/24", "")
	node.Join(rack, "eth0", "10.0.0.1/24", "")
	startOn(t, node).WarnedOnce("starts the job on enx02 169.254.3.1", "Set NCCL_SOCKET_IFNAME=eth0")
}
