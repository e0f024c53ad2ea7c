package failover

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

const (
	// patience is how long anything may take before it counts as a hang.
	patience = 90 * time.Second
	// pollsPerLook spaces the test's questions to the ranks.
	pollsPerLook = 20
)

// Config describes a job.
type Config struct {
	Library string
	A, B    Side
	// Largest is the size of the largest message; zero is enough for several pieces.
	Largest int
	// PollEvery throttles the ranks, so that many can share a few cores; zero is a millisecond.
	PollEvery time.Duration
}

// Job is two ranks with a connection each way on device 0.
type Job struct {
	A, B      *Rank
	t         testing.TB
	largest   int
	lookEvery time.Duration
}

// Load starts the ranks, and connects nothing yet.
func Load(t testing.TB, c Config) *Job {
	t.Helper()
	c.PollEvery = cmp.Or(c.PollEvery, time.Millisecond)
	return &Job{startRank(t, "A", c, c.A), startRank(t, "B", c, c.B), t, cmp.Or(c.Largest, 600<<10), pollsPerLook * c.PollEvery}
}

// Start returns a job whose traffic flows.
func Start(t testing.TB, c Config) *Job {
	t.Helper()
	j := Load(t, c)
	j.Connect(func() {})
	j.AwaitTraffic()
	return j
}

// Ranks returns both.
func (j *Job) Ranks() []*Rank { return []*Rank{j.A, j.B} }

// Connect has both ranks listen and then connect, and waits for neither.
func (j *Job) Connect(onceListening func()) {
	j.t.Helper()
	listen := order{Verb: doListen, Largest: j.largest}
	toA, toB := j.A.call(listen).Handle, j.B.call(listen).Handle
	onceListening()
	j.A.call(order{Verb: doConnect, Largest: j.largest, Handle: toB})
	j.B.call(order{Verb: doConnect, Largest: j.largest, Handle: toA})
}

func (j *Job) poll(healthy bool) {
	j.t.Helper()
	for _, r := range j.Ranks() {
		if !r.absent {
			r.call(order{Verb: doReport})
		}
	}
	for _, r := range j.Ranks() {
		if failure := cmp.Or(r.Sending.Failure, r.Receiving.Failure); healthy && failure != 0 {
			j.t.Fatalf("%s got %v after %q", r.name, failure, r.Warnings())
		}
	}
}

func (j *Job) await(what string, healthy bool, holds func() bool) time.Duration {
	j.t.Helper()
	began := time.Now()
	for j.poll(healthy); !holds(); j.poll(healthy) {
		require.Less(j.t, time.Since(began), patience, "still waiting for %s. A: %+v %+v, B: %+v %+v",
			what, j.A.Sending, j.A.Receiving, j.B.Sending, j.B.Receiving)
		time.Sleep(j.lookEvery)
	}
	return time.Since(began)
}

// Await polls until a condition holds, during which no call may fail. It returns how long that took.
func (j *Job) Await(what string, holds func() bool) time.Duration {
	j.t.Helper()
	return j.await(what, true, holds)
}

// Endure lets time pass, in which no call may fail.
func (j *Job) Endure(span time.Duration) {
	j.t.Helper()
	end := time.Now().Add(span)
	j.Await("time to pass", func() bool { return time.Now().After(end) })
}

// AwaitTraffic waits, each way, for more messages than can have been under way.
func (j *Job) AwaitTraffic() {
	j.t.Helper()
	j.poll(true)
	const enough = 3 * window
	atA, atB := max(j.A.Receiving.Done, j.B.Sending.Done)+enough, max(j.B.Receiving.Done, j.A.Sending.Done)+enough
	j.Await("traffic both ways", func() bool { return j.A.Receiving.Done >= atA && j.B.Receiving.Done >= atB })
}

// AwaitWarning waits until the rank has warned with all the fragments.
func (j *Job) AwaitWarning(r *Rank, fragments ...string) {
	j.t.Helper()
	j.Await(fmt.Sprintf("%s to warn of %q", r.name, fragments), func() bool { return len(r.Warnings(fragments...)) > 0 })
}

// AwaitErrors waits until both ends in each of the ranks have a remote error, and returns how long that took.
func (j *Job) AwaitErrors(ranks ...*Rank) time.Duration {
	j.t.Helper()
	return j.await("remote errors", false, func() bool {
		return !slices.ContainsFunc(ranks, func(r *Rank) bool {
			return r.Sending.Failure != nccl.RemoteError || r.Receiving.Failure != nccl.RemoteError
		})
	})
}

// TakePause returns the longest wait for a message since it was last called.
func (j *Job) TakePause() (pause time.Duration) {
	j.poll(true)
	pause, j.A.pause, j.B.pause = max(j.A.pause, j.B.pause), 0, 0
	return pause
}

// sent returns the bytes that have left the rank on each rail.
func (r *Rank) sent() (bytes []int) {
	r.t.Helper()
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", r.process.PID()))
	require.NoError(r.t, err)
	for _, name := range r.Interfaces {
		const sentBytes = 8
		counters := regexp.MustCompile(`\b` + name + `:(.*)`).FindSubmatch(table)
		require.NotNil(r.t, counters, name)
		count, err := strconv.Atoi(strings.Fields(string(counters[1]))[sentBytes])
		require.NoError(r.t, err)
		bytes = append(bytes, count)
	}
	return bytes
}

// BusiestRail waits for traffic, and returns the rail that carried most of it.
func (j *Job) BusiestRail() int {
	j.t.Helper()
	fromA, fromB := j.A.sent(), j.B.sent()
	j.AwaitTraffic()
	carried := j.A.sent()
	for rail, count := range j.B.sent() {
		carried[rail] += count - fromA[rail] - fromB[rail]
	}
	return slices.Index(carried, slices.Max(carried))
}

// AwaitRail waits until each rank has sent on the rail far more than control
// messages and probes amount to, and returns how long that took.
func (j *Job) AwaitRail(rail int) time.Duration {
	j.t.Helper()
	const payload = 512 << 10
	fromA, fromB := j.A.sent()[rail], j.B.sent()[rail]
	return j.Await(fmt.Sprint("traffic on rail ", rail), func() bool {
		return j.A.sent()[rail]-fromA > payload && j.B.sent()[rail]-fromB > payload
	})
}
