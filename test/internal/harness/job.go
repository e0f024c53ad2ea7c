package harness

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
	// jobTimeout is long enough for an emulated guest.
	jobTimeout = 90 * time.Second
	// pollsPerLook spaces the test's requests to the ranks.
	pollsPerLook = 20
)

// JobSpec describes a job. The interfaces of the two hosts are cabled in order.
type JobSpec struct {
	A, B RankSpec
	// Largest is the size of the largest message; zero is enough for several pieces.
	Largest int
	// PollEvery throttles the ranks, so that many can share a few cores; zero is a millisecond.
	PollEvery time.Duration
}

// Job is two ranks with a connection each way on device 0. The ranks keep checked traffic going by themselves.
// The test breaks things, and asks how far they have come.
type Job struct {
	A, B      *Rank
	t         testing.TB
	largest   int
	pollEvery time.Duration
}

// Load starts the ranks, and connects nothing yet.
func (s JobSpec) Load(t testing.TB) *Job {
	t.Helper()
	start := func(name string, spec RankSpec) *Rank {
		spec.Name, spec.Timeout, spec.MayWarn = name, jobTimeout, true
		return spec.Start(t)
	}
	return &Job{start("A", s.A), start("B", s.B), t, cmp.Or(s.Largest, 600<<10), cmp.Or(s.PollEvery, time.Millisecond)}
}

// Start returns a job whose traffic flows.
func (s JobSpec) Start(t testing.TB) *Job {
	t.Helper()
	j := s.Load(t)
	j.Connect(func() {})
	j.AwaitTraffic()
	return j
}

// Ranks returns both.
func (j *Job) Ranks() []*Rank { return []*Rank{j.A, j.B} }

// Connect has both ranks listen and then connect, and waits for neither.
func (j *Job) Connect(onceListening func()) {
	j.t.Helper()
	stream := func(e *End) *End {
		e.must(request{Op: opStream, End: e.id, Count: j.largest, PollEvery: j.pollEvery})
		return e
	}
	atA, atB := stream(j.A.Listen(0)), stream(j.B.Listen(0))
	onceListening()
	stream(j.A.Dial(0, atB.Handle))
	stream(j.B.Dial(0, atA.Handle))
}

func (j *Job) poll(healthy bool) {
	j.t.Helper()
	for _, r := range j.Ranks() {
		if r.Running() {
			r.must(request{Op: opReport})
		}
	}
	for _, r := range j.Ranks() {
		if failure := cmp.Or(r.Sending.Failure, r.Receiving.Failure); healthy && failure != 0 {
			j.t.Fatalf("%s got %v after %q", r.Name, failure, r.Warnings())
		}
	}
}

func (j *Job) await(what string, healthy bool, holds func() bool) time.Duration {
	j.t.Helper()
	began := time.Now()
	for j.poll(healthy); !holds(); j.poll(healthy) {
		require.Less(j.t, time.Since(began), jobTimeout, "still waiting for %s. A: %+v %+v, B: %+v %+v",
			what, j.A.Sending, j.A.Receiving, j.B.Sending, j.B.Receiving)
		time.Sleep(pollsPerLook * j.pollEvery)
	}
	return time.Since(began)
}

// Await polls until a condition holds, during which no call may fail. It returns how long that took.
func (j *Job) Await(what string, holds func() bool) time.Duration {
	j.t.Helper()
	return j.await(what, true, holds)
}

// RunFor lets time pass, in which no call may fail.
func (j *Job) RunFor(span time.Duration) {
	j.t.Helper()
	end := time.Now().Add(span)
	j.Await("time to pass", func() bool { return time.Now().After(end) })
}

// AwaitTraffic waits, each way, for more messages than can have been under way.
func (j *Job) AwaitTraffic() {
	j.t.Helper()
	j.poll(true)
	const enough = 3 * streamWindow
	atA, atB := max(j.A.Receiving.Done, j.B.Sending.Done)+enough, max(j.B.Receiving.Done, j.A.Sending.Done)+enough
	j.Await("traffic both ways", func() bool { return j.A.Receiving.Done >= atA && j.B.Receiving.Done >= atB })
}

// AwaitWarning waits until the rank has warned with all the fragments.
func (j *Job) AwaitWarning(r *Rank, fragments ...string) {
	j.t.Helper()
	j.Await(fmt.Sprintf("%s to warn of %q", r.Name, fragments), func() bool { return len(r.Warnings(fragments...)) > 0 })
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
	pause, j.A.longestPause, j.B.longestPause = max(j.A.longestPause, j.B.longestPause), 0, 0
	return pause
}

// SentBytes returns the bytes that have left the rank on each rail.
func (r *Rank) SentBytes() (bytes []int) {
	r.t.Helper()
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", r.PID()))
	require.NoError(r.t, err)
	for _, name := range r.Host.Interfaces {
		const sentColumn = 8
		counters := regexp.MustCompile(`\b` + name + `:(.*)`).FindSubmatch(table)
		require.NotNil(r.t, counters, name)
		count, err := strconv.Atoi(strings.Fields(string(counters[1]))[sentColumn])
		require.NoError(r.t, err)
		bytes = append(bytes, count)
	}
	return bytes
}

// BusiestRail waits for traffic, and returns the rail that carried most of it.
func (j *Job) BusiestRail() int {
	j.t.Helper()
	fromA, fromB := j.A.SentBytes(), j.B.SentBytes()
	j.AwaitTraffic()
	carried := j.A.SentBytes()
	for rail, count := range j.B.SentBytes() {
		carried[rail] += count - fromA[rail] - fromB[rail]
	}
	return slices.Index(carried, slices.Max(carried))
}

// AwaitRail waits until each rank has sent on the rail far more than control
// messages and probes amount to, and returns how long that took.
func (j *Job) AwaitRail(rail int) time.Duration {
	j.t.Helper()
	const payload = 512 << 10
	fromA, fromB := j.A.SentBytes()[rail], j.B.SentBytes()[rail]
	return j.Await(fmt.Sprint("traffic on rail ", rail), func() bool {
		return j.A.SentBytes()[rail]-fromA > payload && j.B.SentBytes()[rail]-fromB > payload
	})
}
