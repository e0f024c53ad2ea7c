package slow

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
)

var seeds = flag.Int("seeds", 100, "how many jobs of each kind to make up")

// forSeeds counts the seeds for which a made-up job gets the right answer.
func forSeeds(t *testing.T, leastRight float64, isRight func(*rand.Rand) bool) {
	t.Helper()
	var wrong []int
	for seed := range *seeds {
		if !isRight(rand.New(rand.NewPCG(uint64(seed), 0))) {
			wrong = append(wrong, seed)
		}
	}
	t.Logf("%d of %d were wrong", len(wrong), *seeds)
	assert.LessOrEqual(t, float64(len(wrong)), (1-leastRight)*float64(*seeds), "the seeds %v", wrong)
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// training plays a job on each rank's own clock, and keeps samples as the profiler does.
type training struct {
	random  *rand.Rand
	job     jobtest.Job
	clocks  []float64
	oneIn   int
	uneven  float64 // the deviation of a step's work, as a fraction
	slowest int     // or -1
}

const stepSeconds = 0.1

func newTraining(random *rand.Rand, ranks int) *training {
	tr := &training{random: random, job: jobtest.New(ranks, 4), oneIn: oneOf(random, 1, 3), uneven: oneOf(random, 0, 0.01, 0.03), slowest: -1}
	tr.clocks = make([]float64, ranks)
	return tr
}

// team is a communicator.
type team struct {
	ranks, records []int
}

// open makes one of count ranks, which are stride apart.
func (tr *training) open(first, stride, count int) (c team) {
	for i := range count {
		c.ranks = append(c.ranks, first+i*stride)
		c.records = append(c.records, len(tr.job[c.ranks[i]].Communicators))
	}
	tr.job.Only(c.ranks...).Open(fmt.Sprintf("%02x%02x", first, stride))
	return c
}

func (tr *training) work(seconds float64) {
	for rank := range tr.clocks {
		took := seconds * math.Exp(tr.uneven*tr.random.NormFloat64())
		if rank == tr.slowest {
			took *= 1.1
		}
		tr.clocks[rank] += took
	}
}

// call has the ranks leave after the last has come. The root of a rooted call waits for nobody.
func (tr *training) call(c team, rooted bool, takes func(place int) float64) {
	var last float64
	for _, rank := range c.ranks {
		last = max(last, tr.clocks[rank])
	}
	timed := tr.random.IntN(tr.oneIn) == 0
	for place, rank := range c.ranks {
		came, record := tr.clocks[rank], &tr.job[rank].Communicators[c.records[place]]
		if record.Called++; !rooted || place > 0 {
			tr.clocks[rank] = last + takes(place) + 5e-6*tr.random.Float64()
		}
		if timed {
			sample := monitor.Sample{Number: record.Called, Seconds: tr.clocks[rank] - came, Age: came, Rooted: rooted}
			record.Samples = append(record.Samples[max(len(record.Samples)-63, 0):], sample)
		}
	}
}

func (tr *training) allReduce(c team, seconds float64) {
	tr.call(c, false, func(place int) float64 { return seconds + 2e-6*float64(place%8) })
}

func (tr *training) snapshots() (all []monitor.Snapshot) {
	now := slices.Max(tr.clocks)
	for _, r := range tr.job {
		for _, c := range r.Communicators {
			for i := range c.Samples {
				c.Samples[i].Age = now - c.Samples[i].Age
			}
		}
		all = append(all, r.Snapshot)
	}
	return all
}

// dataParallel calls also before each step's work.
func (tr *training) dataParallel(steps, callsPerStep int, also func(step int, world team)) []monitor.Snapshot {
	world := tr.open(0, 1, len(tr.job))
	for step := range steps {
		also(step, world)
		tr.work(stepSeconds)
		for range callsPerStep {
			tr.allReduce(world, 0.02/float64(callsPerStep))
		}
	}
	return tr.snapshots()
}

// grid has rows that call often, and columns that call once a step.
func (tr *training) grid(width int, rowSeconds func(row int) float64) []monitor.Snapshot {
	var rows, columns []team
	for first := 0; first < len(tr.job); first += width {
		rows = append(rows, tr.open(first, 1, width))
	}
	for first := range width {
		columns = append(columns, tr.open(first, width, len(rows)))
	}
	for range 200 {
		for range 2 {
			tr.work(stepSeconds / 2)
			for i, row := range rows {
				tr.allReduce(row, rowSeconds(i))
			}
		}
		for _, column := range columns {
			tr.allReduce(column, 0.01)
		}
	}
	return tr.snapshots()
}

func nothingElse(int, team) {}

func (tr *training) isNamedIn(snapshots []monitor.Snapshot) bool {
	found := Find(snapshots).Rank
	return found != nil && found.Process == tr.job[tr.slowest].Process
}

func TestARankThatIsATenthSlowerIsNamed(t *testing.T) {
	forSeeds(t, 0.97, func(random *rand.Rand) bool {
		tr := newTraining(random, oneOf(random, 2, 3, 4, 8, 64))
		tr.slowest = random.IntN(len(tr.job))
		return tr.isNamedIn(tr.dataParallel(200, oneOf(random, 1, 2), nothingElse))
	})
}

func TestLatenessIsFollowedAcrossCommunicators(t *testing.T) {
	forSeeds(t, 0.99, func(random *rand.Rand) bool {
		tr := newTraining(random, oneOf(random, 8, 16, 32))
		tr.slowest = random.IntN(len(tr.job))
		return tr.isNamedIn(tr.grid(oneOf(random, 2, 4), func(int) float64 { return 0.005 }))
	})
}

func TestNoRankIsNamedWithoutCause(t *testing.T) {
	for name, play := range map[string]func(*training) []monitor.Snapshot{
		"uneven work": func(tr *training) []monitor.Snapshot {
			tr.uneven = oneOf(tr.random, 0.02, 0.1, 0.5, 1)
			return tr.dataParallel(oneOf(tr.random, 20, 40, 200), oneOf(tr.random, 1, 4), nothingElse)
		},
		"rooted calls": func(tr *training) []monitor.Snapshot {
			world := tr.open(0, 1, len(tr.job))
			for range 200 {
				tr.work(stepSeconds)
				tr.call(world, true, func(int) float64 { return 0.02 })
			}
			return tr.snapshots()
		},
		"a slow start": func(tr *training) []monitor.Snapshot {
			return tr.dataParallel(oneOf(tr.random, 12, 20, 60), 1, func(step int, _ team) {
				if step < 12 {
					tr.clocks[1] += 2
				}
			})
		},
		"a checkpoint": func(tr *training) []monitor.Snapshot {
			at := 140 + tr.random.IntN(60)
			return tr.dataParallel(200, 1, func(step int, world team) {
				for shard := 0; step == at && shard < 8; shard++ {
					tr.clocks[0] += 5
					tr.allReduce(world, 0.02)
				}
			})
		},
		"a slow link in the ring": func(tr *training) []monitor.Snapshot {
			world := tr.open(0, 1, len(tr.job))
			for range 200 {
				tr.work(stepSeconds)
				tr.call(world, false, func(place int) float64 { return 0.2 + 0.05/float64(place+1) })
			}
			return tr.snapshots()
		},
		"a slow link in another communicator": func(tr *training) []monitor.Snapshot {
			return newTraining(tr.random, 16).grid(2, func(row int) float64 { return 0.005 + 0.02*float64(max(1-row, 0)) })
		},
		"half of the GPUs are older": func(tr *training) []monitor.Snapshot {
			tr = newTraining(tr.random, 16)
			return tr.dataParallel(200, 1, func(int, team) {
				for rank := range 8 {
					tr.clocks[rank] += 0.02
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			forSeeds(t, 1, func(random *rand.Rand) bool {
				return Find(play(newTraining(random, oneOf(random, 2, 4, 8, 32)))).Rank == nil
			})
		})
	}
}

func evenJob(ranks, slowest int) []monitor.Snapshot {
	tr := newTraining(rand.New(rand.NewPCG(1, 0)), ranks)
	tr.uneven, tr.oneIn, tr.slowest = 0, 1, slowest
	return tr.dataParallel(100, 1, nothingElse)
}

func TestLatenessIsThatOfTheArrivals(t *testing.T) {
	report := Find(evenJob(4096, 37))
	require.NotNil(t, report.Rank)
	assert.Equal(t, report.Rank.Lateness, report.Ranks[0])
	assert.InDelta(t, 0.01, report.Rank.Late, 1e-4)
	assert.InDelta(t, 0.01, report.Rank.Awaited, 1e-4)
	assert.InDelta(t, 0, report.Ranks[1].Late, 1e-4)
	assert.Equal(t, "The slowest rank is rank 37 (node09:4037): it comes 10 ms after the typical rank to the collectives of communicator 0001, "+
		"which are 130 ms apart. It came last in 60 of 60 that were timed over 8.2 s, and all others wait 10 ms a call for it.", report.Rank.Summary)
}

func TestASummarySaysWhatWasNotSeen(t *testing.T) {
	snapshots := evenJob(8, 1)[:4]
	snapshots[1].Communicators[0].Exchanges = []monitor.Exchange{{}}
	assert.Contains(t, Find(snapshots).Rank.Summary, "Only 4 of the 8 ranks were compared. Its sends and receives are not timed")
}

func TestARankBehindASlowLinkIsNotNamed(t *testing.T) {
	snapshots := evenJob(32, 13)
	require.NotNil(t, Find(snapshots).Rank)
	cluster := newFabric(rand.New(rand.NewPCG(1, 0)), 8)
	cluster.out[3] /= 2
	report := Find(append(snapshots, cluster.play(ring(8))...))
	assert.NotNil(t, report.Link)
	assert.Nil(t, report.Rank)
}

func TestOldSamplesNameNobody(t *testing.T) {
	snapshots := evenJob(4, 1)
	for _, s := range snapshots {
		for i := range s.Communicators[0].Samples {
			s.Communicators[0].Samples[i].Age += 600
		}
	}
	assert.Zero(t, Find(snapshots))
}
