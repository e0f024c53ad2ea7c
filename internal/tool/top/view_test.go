package top

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
)

// stuckJob has a communicator of all ranks and one for each host. Rank 37 has not made the last call.
func stuckJob(name string, ranks int) jobtest.Job {
	job := jobtest.New(ranks, 8)
	for i, r := range job {
		r.Job, r.Process.ID = name, name+r.Process.ID
		if id := fmt.Sprintf("%03x%s", i/8, name); i%8 == 0 {
			job[i:i+8].Open(id).Call(id, "ReduceScatter")
		}
	}
	world := name + "-world"
	job.Open(world).Call(world, "AllGather").Wait(time.Second).Except(37).Call(world, "AllReduce").Wait(30 * time.Second)
	return job
}

func assertFits(t *testing.T, screen []string, size Size) string {
	t.Helper()
	assert.LessOrEqual(t, len(screen), size.Height)
	for _, line := range screen {
		assert.LessOrEqual(t, len([]rune(line)), size.Width)
	}
	t.Log("\n" + AsText(screen))
	return AsText(screen)
}

func TestTheProfilerAloneShowsVerdictAndCallsOf4096RanksOnAScreen(t *testing.T) {
	report := NewReport(stuckJob("a1b2c3", 4096).Snapshots(), time.Second)
	text := assertFits(t, report.Screen(Size{80, 23}), Size{80, 23})
	assert.Regexp(t, `^weft top at \S+: 4096 processes on 512 hosts, job a1b2c3\n4095 ranks have waited 30 s in AllReduce #2`, text)
	assert.Regexp(t, `LAST CALL\na1b2c3 +4096 +37 +node04 +31s +AllGather #1.*\na1b2c3 +4096 +0-36, 38-4095 +512 hosts +30s +AllReduce #2`, text)
	assert.Regexp(t, `STATE +LAST CALL\nrank 37 \(node04:4037\) +running +AllGather #1 in a1b2c3, 31s ago`, text)
	assert.NotContains(t, text, "nobody")
	for height := 1; height < 30; height++ {
		screen := NewReport(stuckJob("a", 40).Snapshots(), time.Second).Screen(Size{height * 3, height})
		assert.LessOrEqual(t, len(screen), height)
	}
}

func TestRanksThatAreMakingCallsShareARow(t *testing.T) {
	job := jobtest.New(4, 4).Open("a1").Call("a1", "AllReduce")
	job.Only(1).Wait(time.Millisecond).Call("a1", "AllGather")
	assert.Regexp(t, `LAST CALL\na1 +4 +0-3 +node00 +0.0s +AllGather #2, 1024 float32\n\n`, NewReport(job.Snapshots(), time.Second).Text())
}

func jobsOf(snapshots []monitor.Snapshot) (found []string) {
	for _, j := range splitJobs(snapshots) {
		found = append(found, fmt.Sprint(j.name, " has ", len(j.snapshots)))
	}
	return found
}

func TestJobsInOneInputAreKeptApart(t *testing.T) {
	first, second := stuckJob("slurm-41.0", 40).Snapshots(), stuckJob("other", 48).Snapshots()
	first[0].Job = "" // its master is localhost
	second[5] = monitor.Snapshot{Process: second[5].Process, State: monitor.Stopped}
	both := slices.Concat(second, first)
	assert.Equal(t, []string{"other has 48", "slurm-41.0 has 40"}, jobsOf(both))

	report := NewReport(both, time.Second)
	text := assertFits(t, report.Screen(Size{120, 40}), Size{120, 40})
	assert.Contains(t, text, "in 2 jobs (--id picks one)")
	assert.Contains(t, text, "Job slurm-41.0: 39 ranks have waited 30 s")
	assert.Regexp(t, `other +rank 5 \(node00:4005\) +stopped`, text)

	picked, err := Only(both, " 41")
	require.NoError(t, err)
	assert.Equal(t, first, picked)
	_, err = Only(both, "4")
	assert.EqualError(t, err, `there is no job "4"; found other, slurm-41.0`)
}

func TestProcessesWithNoJobAreToldApartByUserAndRank(t *testing.T) {
	again, stranger := rank(0), rank(2)
	again.Process.ID, again.Process.PID, stranger.UID = "again", 9, 1000
	assert.Equal(t, []string{"node0:1 has 2", "node0:9 has 1", "node2:1 has 1"}, jobsOf([]monitor.Snapshot{rank(0), again, rank(1), stranger}))
}

func TestAStoppedRankIsNamedThoughItCannotListItsCommunicators(t *testing.T) {
	snapshots := stuckJob("a1b2c3", 40).Snapshots()
	snapshots[37] = monitor.Snapshot{Process: snapshots[37].Process, State: monitor.Stopped}
	report := NewReport(snapshots, time.Second)
	assert.Contains(t, report.Text(), "rank 37 (node04, pid 4037) is stopped")
	assert.Empty(t, report.Snapshots[37].Communicators)

	// The launcher's numbers say nothing of a communicator that counts in another way.
	snapshots[0].Process.Rank, snapshots[1].Process.Rank = "1", "0"
	assert.NotContains(t, NewReport(snapshots, time.Second).Text(), "is stopped")
}

func TestTheLastCallOfARankThatDoesNotAnswerIsUnknown(t *testing.T) {
	snapshots := stuckJob("a1b2c3", 40).Snapshots()
	snapshots[37] = snapshots[37].Identity()
	snapshots[37].State = monitor.Died
	assert.Regexp(t, `a1b2c3 +40 +37 +node04 +- +unknown\n`, NewReport(snapshots, time.Second).Text())
}

func TestAHostShowsWhatItsJobHasReported(t *testing.T) {
	waiting := rank(0, on(1))
	waiting.Verdicts = []monitor.Verdict{{Cause: monitor.CauseIdle, Process: process(7), Summary: "All wait for rank 7."}}
	assert.Contains(t, NewReport([]monitor.Snapshot{waiting}, time.Second).Text(), "\nThe job has reported: All wait for rank 7.\n")
}

// BenchmarkSavedReportsOf4096Ranks is the work of weft top on one report from each of 512 hosts.
func BenchmarkSavedReportsOf4096Ranks(b *testing.B) {
	job := stuckJob("a1b2c3", 4096).Snapshots()
	var input strings.Builder
	for i := range job {
		for peer := range 16 {
			job[i].Flows = append(job[i].Flows, monitor.Flow{Rail: "mlx5_0", Peer: job[(i+8*peer)%len(job)].Process, Sent: 1e12})
		}
		if job[i].Waits = []monitor.Wait{{Peer: job[(i+8)%len(job)].Process, Need: monitor.PeersSend, Seconds: 30}}; i%8 == 7 {
			require.NoError(b, Report{Snapshots: job[i-7 : i+1]}.WritePieces(&input))
		}
	}
	b.SetBytes(int64(input.Len()))
	for b.Loop() {
		require.Contains(b, NewReport(read(input.String()).Snapshots(), time.Second).Screen(Size{80, 23})[1], "4095 ranks have waited")
	}
}
