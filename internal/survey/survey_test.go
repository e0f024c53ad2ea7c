package survey

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
)

var (
	seeds    = flag.Uint64("seeds", 24, "how many random jobs to stall")
	allToAll = flag.Int("all-to-all", 512, "the ranks of the largest job in which all have sessions with all")
)

// ringOf returns a job that has finished one AllGather.
func ringOf(ranks, perHost int, seed uint64) *world {
	w := newWorld(jobtest.New(ranks, perHost).Open(everyone), seed)
	w.connect(w.ring, true)
	w.Call(everyone, "AllGather")
	w.run(time.Second)
	return w
}

func (w *world) texts() (texts []string) {
	for _, l := range w.lines {
		texts = append(texts, l.text)
	}
	return texts
}

// blames requires one report, after the timeout and within 5 s of it.
func (w *world) blames(t *testing.T, rank int, cause monitor.Cause) {
	t.Helper()
	w.run(timeout + 5*time.Second)
	require.Len(t, w.texts(), 1)
	require.Equal(t, w.Job[rank].Process, w.verdicts[0].Process, w.texts())
	require.Equal(t, cause, w.verdicts[0].Cause, w.texts())
	require.GreaterOrEqual(t, w.verdicts[0].Seconds, timeout.Seconds())
}

func TestNotesGrowInStepWithRanks(t *testing.T) {
	for name, peers := range map[string]func(w *world, rank int) []int{
		"ring": (*world).ring,
		"all to all": func(w *world, rank int) (peers []int) {
			for peer := range w.Job {
				if peer/8 != rank/8 {
					peers = append(peers, peer)
				}
			}
			return peers
		},
	} {
		t.Run(name, func(t *testing.T) {
			var perRank []float64
			for _, ranks := range []int{128, map[string]int{"ring": 4096, "all to all": *allToAll}[name]} {
				w := newWorld(jobtest.New(ranks, 8).Open(everyone), 1)
				w.connect(func(rank int) []int { return peers(w, rank) }, name == "ring")
				w.Call(everyone, "AllGather").Except(37).Call(everyone, "AllReduce")
				start := w.clock()
				for len(w.lines) == 0 && w.clock() < start+timeout+5*time.Second {
					w.run(10 * time.Millisecond)
				}
				require.Len(t, w.lines, 1)
				assert.Contains(t, w.lines[0].text, fmt.Sprint(ranks-1, " ranks have waited 3"))
				assert.Contains(t, w.lines[0].text, "in AllReduce #2 (communicator a1b2c3) for rank 37 (node04, pid 4037), which has not called it.")
				assert.NotContains(t, w.lines[0].text, "unknown")
				perRank = append(perRank, float64(w.notes)/float64(ranks))
				t.Logf("%d ranks: %.1f notes a rank, %v after the timeout", ranks, perRank[len(perRank)-1], w.lines[0].at-start-timeout)
			}
			assert.Less(t, perRank[1], 1.3*perRank[0])
			assert.Less(t, perRank[1], 80.0)
		})
	}
}

func TestOneRankReportsOnceAndThenTheEnd(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			perHost := 1 + int(seed%4)
			w := ringOf(perHost*(2+int(seed%7)), perHost, seed)
			culprit := w.random.IntN(len(w.Job))
			spread := []time.Duration{1, time.Millisecond, 500 * time.Millisecond, 20 * time.Second}[w.random.IntN(4)]
			for i, rank := range w.Except(culprit) {
				w.post(w.clock()+time.Duration(min(i, 1))*time.Duration(w.random.Int64N(int64(spread))), func() {
					jobtest.Job{rank}.Call(everyone, "AllReduce")
				})
			}
			cause := monitor.CauseIdle
			switch seed % 3 {
			case 1:
				w.Job[culprit].State, cause = monitor.Stopped, monitor.CauseStopped
				if perHost == 1 {
					cause = monitor.CauseSilent
				}
			case 2:
				w.ranks[culprit].kill()
				cause = monitor.CauseDied
			}
			w.blames(t, culprit, cause)
			assert.NotContains(t, w.lines[0].text, "communicator is unknown")
			for i, p := range w.ranks {
				assert.True(t, i == culprit || p.recorded > 0, "rank %d has recorded its calls", i)
			}
			w.run(5 * time.Minute)
			require.Len(t, w.texts(), 1)
			if cause == monitor.CauseDied {
				return
			}
			w.ranks[culprit].resume()
			w.Only(culprit).Call(everyone, "AllReduce")
			w.Call(everyone, "Broadcast")
			w.run(3 * time.Second)
			require.Len(t, w.texts(), 2)
			assert.Regexp(t, `^the wait in AllReduce #2 \(communicator a1b2c3\) has ended, within 33\d s\.$`, w.lines[1].text)
			w.run(5 * time.Minute)
			require.Len(t, w.texts(), 2)
		})
	}
}

// A stalled transfer makes several ranks start at once. One of them yields while its survey goes on elsewhere.
func TestASurveyDoesNotYieldToItsStartersLast(t *testing.T) {
	for seed := range *seeds {
		w := newWorld(jobtest.New(4, 4).Open(everyone).Call(everyone, "AllGather"), seed)
		w.connect(func(rank int) []int { return []int{(rank + 1) % 4, (rank + 2) % 4, (rank + 3) % 4} }, false)
		for rank := range w.ranks {
			w.Only(rank).Call(everyone, "AllReduce")
			w.run(time.Duration(w.random.Int64N(int64(staggerStep))))
		}
		w.Each(everyone, func(c *monitor.Communicator) { c.Busy = 2 * timeout.Seconds() })
		for _, p := range w.ranks {
			w.post(w.clock()+timeout-time.Duration(w.random.Int64N(int64(6*staggerStep))), func() { p.do(p.member.Suspect) })
		}
		w.run(timeout + 5*time.Second)
		assert.Len(t, w.texts(), 1, "seed %d", seed)
	}
}

func TestAHealthyJobSendsNoNote(t *testing.T) {
	w := ringOf(16, 4, 1)
	for range 20 {
		for _, rank := range w.Job {
			w.post(w.clock()+time.Duration(w.random.Int64N(int64(timeout/3))), func() { jobtest.Job{rank}.Call(everyone, "AllReduce") })
		}
		w.run(timeout / 2)
	}
	assert.Zero(t, w.notes)
}

func TestAPauseOfAllRanksTakesOneSurveyAndPrintsNothing(t *testing.T) {
	w := ringOf(16, 4, 1)
	w.run(timeout + 5*time.Second)
	notes := w.notes
	assert.Positive(t, notes)
	w.run(time.Hour)
	assert.Equal(t, notes, w.notes)
	assert.Empty(t, w.queue[len(w.ranks):])
	assert.Empty(t, w.texts())
}

func TestAJobThatMovesAgainIsLeftAlone(t *testing.T) {
	job := jobtest.New(5, 5).Open(everyone)
	workers := job.Except(4).Open("workers")
	w := newWorld(job, 1)
	w.Call(everyone, "AllGather")
	w.run(timeout - 3*time.Second) // rank 4 only evaluates, and makes no further call
	var notes int
	for step := range 100 {
		workers.Except(0).Call("workers", "AllReduce")
		w.run(5 * time.Second)
		if workers.Only(0).Call("workers", "AllReduce"); step == 10 {
			notes = w.notes
		}
	}
	assert.Equal(t, notes, w.notes)
	assert.Empty(t, w.texts())

	workers.Except(2).Call("workers", "AllReduce")
	w.blames(t, 2, monitor.CauseIdle)
}

func TestSlowJudgingLeavesTheNeighboursTheirTime(t *testing.T) {
	w := ringOf(2, 1, 1)
	m := w.ranks[0].member
	m.start(&ask{Purpose: toView}, w.time().Add(-time.Minute), func(*ask, answer, time.Time) { t.Error("the neighbour was given up") })
	assert.Equal(t, w.time().Add(joinTimeout), m.Tick(w.time()))
}

func TestRanksThatExitAfterTheLastCallAreNotBlamed(t *testing.T) {
	w := ringOf(8, 2, 1)
	for _, p := range w.ranks[1:] {
		p.do(p.member.Exit)
		require.True(t, p.member.HasLeft())
		p.do(func(now time.Time) { p.member.Closed(monitor.Communicator{ID: "late", Size: 2}, now) }) // from a destructor
		p.kill()
	}
	w.run(time.Hour)
	assert.Empty(t, w.texts())
}

func TestARankThatExitsBeforeItKnowsItsNeighboursIsNotTakenForKilled(t *testing.T) {
	w := ringOf(4, 4, 1)
	p := w.ranks[2]
	clear(p.member.roster.cards)
	p.do(p.member.Exit)
	p.kill()
	w.Except(2).Call(everyone, "AllReduce")
	w.run(time.Minute)
	assert.Contains(t, strings.Join(w.texts(), "\n"), "which has exited and has not called it")
}

func TestASuspendedJobIsNotReported(t *testing.T) {
	w := ringOf(8, 2, 1)
	w.Except(5).Call(everyone, "AllReduce")
	for _, p := range w.ranks {
		p.State = monitor.Stopped
	}
	w.run(time.Hour)
	for _, p := range w.ranks {
		p.resume()
		w.run(time.Second)
	}
	w.Only(5).Call(everyone, "AllReduce")
	w.run(time.Hour)
	assert.Empty(t, w.texts())
}

func TestAJobThatIsKilledRankByRankGetsNoMoreLines(t *testing.T) {
	w := ringOf(8, 4, 1)
	w.Except(5).Call(everyone, "AllReduce")
	w.blames(t, 5, monitor.CauseIdle)
	for _, p := range w.ranks[1:] {
		if len(p.member.Reported()) == 0 {
			p.kill()
			w.run(timeout)
		}
	}
	assert.Len(t, w.texts(), 1)
}

func TestTheEndIsReportedThoughTheJobExitsAtOnce(t *testing.T) {
	w := ringOf(4, 2, 1)
	w.Except(3).Call(everyone, "AllReduce")
	w.blames(t, 3, monitor.CauseIdle)
	w.Only(3).Call(everyone, "AllReduce")
	for _, p := range w.ranks {
		p.do(p.member.Exit)
	}
	w.run(100 * time.Millisecond)
	for _, p := range w.ranks {
		assert.True(t, p.member.HasLeft())
	}
	assert.Len(t, w.texts(), 2)
}

func TestACallFarBehindTheLastIsNamed(t *testing.T) {
	w := ringOf(2*maxWhole, 8, 1)
	w.Except(99).Call(everyone, "AllReduce")
	w.Only(99).Call(everyone, "Reduce")
	for range 100 {
		w.Call(everyone, "Broadcast")
	}
	w.blames(t, 99, monitor.CauseMismatch)
	assert.Contains(t, w.lines[0].text, "as #2 (communicator a1b2c3), 30 s ago: 127 ranks called AllReduce of 1024 float32, and rank 99 (node12, pid 4099) called Reduce")
}

func TestWithNoSessionsEachHostReportsItsOwnView(t *testing.T) {
	w := newWorld(jobtest.New(12, 4).Open(everyone), 1)
	w.Except(5).Call(everyone, "AllReduce").Each(everyone, func(c *monitor.Communicator) { c.Busy = timeout.Seconds() })
	w.run(time.Hour)
	require.Len(t, w.texts(), 3)
	text := strings.Join(w.texts(), "\n")
	assert.Contains(t, text, "has called. Ranks 4-11 of the communicator are unknown.")
	assert.Contains(t, text, "for rank 5 (node01, pid 4005), which has not called it. It has made no call. Ranks 0-3, 8-11 of the communicator are unknown.")
}

func TestASurveyKeepsToItsJob(t *testing.T) {
	job := jobtest.New(8, 4)
	job.Only(0, 1, 4, 5).Open(everyone)
	job.Only(2, 3).Open("other")
	for i, name := range []string{"a", "a", "b", "b", "a", "a", "a", ""} {
		job[i].Job = name
	}
	w := newWorld(job, 1)
	w.connect(func(rank int) []int { return map[int][]int{1: {4}, 4: {1}}[rank] }, true)
	var ranks []string
	w.ranks[0].do(func(now time.Time) {
		w.ranks[0].member.Gather(func(gathered []byte) {
			snapshots, err := Decode(gathered)
			require.NoError(t, err)
			for _, s := range snapshots {
				ranks = append(ranks, s.Process.Rank)
			}
		}, now)
	})
	w.run(100 * time.Millisecond)
	assert.Equal(t, []string{"0", "1", "4", "5", "6"}, ranks)
}

func TestOnlyAViewReadsTheNICs(t *testing.T) {
	w := ringOf(4, 2, 1)
	w.Except(2).Call(everyone, "AllReduce")
	w.blames(t, 2, monitor.CauseIdle)
	w.ranks[0].do(func(now time.Time) { w.ranks[0].member.Gather(func([]byte) {}, now) })
	w.run(time.Second)
	for _, p := range w.ranks {
		assert.Equal(t, 1, p.nicReads)
	}
}

func TestARankThatStopsInASurveyDelaysItOnly(t *testing.T) {
	w := ringOf(8, 1, 1)
	var found int
	w.ranks[0].do(func(now time.Time) {
		w.ranks[0].member.Gather(func(gathered []byte) {
			snapshots, _ := Decode(gathered)
			found = len(snapshots)
		}, now)
	})
	for len(w.ranks[2].member.surveys) == 0 {
		w.run(latency / 10)
	}
	w.Job[2].State = monitor.Stopped
	w.run(surveyTimeout)
	assert.GreaterOrEqual(t, found, 6)
}

func TestABrokenNoteIsDropped(t *testing.T) {
	w := ringOf(2, 1, 1)
	own := w.ranks[0].Snapshot()
	whole := (&note{Survey: 1, Card: &own, Answer: &answer{parts: pack("", []monitor.Snapshot{own})}}).encode()
	for size := range whole {
		w.ranks[1].member.HandleRemote(1, whole[:size], w.time())
		snapshots, _ := Decode(whole[:size])
		assert.Empty(t, snapshots)
	}
	snapshots, err := Decode(append(asPart(nil), pack("", []monitor.Snapshot{own})...))
	require.NoError(t, err)
	assert.Len(t, snapshots, 1)
}
