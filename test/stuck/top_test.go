//go:build slow

package stuck

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// top runs a shell's command line, in which $0 is weft, and returns its output and exit status.
func top(t *testing.T, on *harness.Host, line string) (string, int) {
	t.Helper()
	output, err := on.Command("sh", "-c", line, harness.Command(t)).CombinedOutput()
	t.Logf("%s\n%s", line, output)
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		return string(output), exit.ExitCode()
	}
	require.NoError(t, err)
	return string(output), 0
}

func TestOneHostShowsTheWholeJobAndTheLogTellsItAfterwards(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	j := onHosts(t, 3, 2, "SLURM_JOB_ID=41", "EVENTS="+folder, "NCCL_WEFT_EVENT_DIR=$EVENTS/%h")
	first := j.ranks[0].Host
	text, status := top(t, first, `"$0" top --job --once --interval=100ms`)
	assert.Contains(t, text, "6 processes on 3 hosts, job slurm-41\n")
	assert.Zero(t, status)

	j.callExcept(4, allReduce)
	j.says("for rank 4 (node2" + j.name(4))
	text, status = top(t, first, `"$0" top --job --once --interval=100ms`)
	assert.Regexp(t, `^weft top .*\n5 ranks have waited .* for rank 4 \(node2, `, text)
	assert.Regexp(t, ` 6 +4 +node2 +\S+ +AllGather #1.*\n.* 6 +0-3, 5 +3 hosts +\S+ +AllReduce #2`, text)
	assert.Equal(t, 1, status)
	_, status = top(t, first, `"$0" top --job --once --json --interval=100ms`)
	assert.Equal(t, 1, status)

	// Each task of srun reports its host, and one host is dead.
	var tasks []string
	for _, rank := range []int{0, 4} {
		task := j.ranks[rank].Host.Enter("sh", "-c", `'SLURM_TASK_PID=$$ SLURM_STEP_NUM_TASKS=3 exec "$0" top --once --json --interval=100ms'`, `"$0"`)
		tasks = append(tasks, strings.Join(task, " "))
	}
	collected, status := top(t, harness.ThisHost(t), strings.Join(tasks, " && "))
	assert.Zero(t, status)
	for line := range strings.Lines(collected) {
		assert.Less(t, len(line), 1024)
	}
	text, _ = top(t, first, `SLURM_TASK_PID=$$ SLURM_STEP_NUM_TASKS=3 "$0" top --once --json --interval=100ms | wc -l`)
	assert.Equal(t, "1\n", text, "a task that reads the report itself gets one line")
	text, status = top(t, harness.ThisHost(t), "{ echo 'srun: error: node1: task 1: Timeout'; "+strings.Join(tasks, "; ")+`; } | "$0" top -`)
	assert.Regexp(t, `^weft: note: .*node1: task 1.*\nweft top .* 4 processes on 2 hosts, job slurm-41\n3 ranks have waited .* for rank 4 `, text)
	assert.Regexp(t, ` 6 +2-3 +- +- +unknown`, text)
	assert.Equal(t, 1, status)

	waiting := j.ring[0][1].Message(8)
	harness.StaysPending(t, 0, waiting)
	j.ranks[1].Kill()
	require.Error(t, harness.Attempt(t, waiting))
	j.ranks[2].TakeWarnings()
	j.ranks[2].Exit()
	text, status = top(t, first, `"$0" top `+folder)
	assert.Regexp(t, `^Job slurm-41: 6 processes on 3 hosts .*\n\nFIRST CAUSE\n\S+ verdict: 5 ranks have waited .* for rank 4 `, text)
	assert.Regexp(t, `WHAT FOLLOWED\n(?s:.*)rank 1 \(node0:\d+\) dropped its connections`, text)
	assert.Regexp(t, ` 6 +4 +node2 +\S+ +AllGather #1`, text)
	assert.Equal(t, 1, status)
}

func TestOnlyAProcessThatHasLoggedSomethingLeavesItsLastCalls(t *testing.T) {
	t.Parallel()
	healthy, troubled := t.TempDir(), t.TempDir()
	for folder, timing := range map[string]string{healthy: "off", troubled: "sometimes"} {
		spec := rankSpec(0, "NCCL_WEFT_EVENT_DIR="+folder, "NCCL_WEFT_GPU_TIMING="+timing)
		spec.MayWarn = true
		j := &job{t: t, ranks: []*harness.Rank{spec.Spawn(t), rankSpec(1).Spawn(t)}}
		j.begin(1).open(1)[0].Call(broadcast)
		j.all[0].Finalize()
		j.ranks[0].Exit()
	}
	assert.Empty(t, harness.ThisHost(t).Run("ls", "-A", healthy))
	text, status := top(t, harness.ThisHost(t), `"$0" top `+troubled)
	assert.Contains(t, text, "AllGather #1")
	assert.Contains(t, text, "Broadcast #1")
	assert.Zero(t, status)
}
