package harness

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/test/internal/collective"
)

// Communicator is a rank's part in one of NCCL's communicators, as the profiler's table sees it. No data moves,
// and nothing waits for another rank. A launch stays queued on the GPU until the test ends it.
type Communicator struct {
	collective.Spec
	rank   *Rank
	number int
}

// OpenCommunicator loads the profiler from r.Library. On a rank that was only spawned, the profiler works alone.
func (r *Rank) OpenCommunicator(spec collective.Spec) *Communicator {
	r.t.Helper()
	c := &Communicator{spec, r, r.communicators}
	r.communicators++
	c.Do(collective.Step{Action: collective.Open, Spec: spec, Library: r.Library, Driver: pathOf(r.t, eventDriver)})
	return c
}

// Do carries out steps on this communicator, in one request.
func (c *Communicator) Do(steps ...collective.Step) {
	c.rank.t.Helper()
	for i := range steps {
		steps[i].On = c.number
	}
	c.rank.must(request{Op: opProfile, Steps: steps})
}

var launch = collective.Step{Action: collective.Launch}

// Enter makes calls that NCCL does not launch yet, as it is connecting. They join the rank's one open group.
func (c *Communicator) Enter(calls ...collective.Call) {
	c.Do(collective.Step{Action: collective.Enter, Calls: calls})
}

// Launch launches the rank's open group, on whichever communicators it has calls.
func (c *Communicator) Launch() { c.Do(launch) }

// Call makes one group of calls, and launches it.
func (c *Communicator) Call(calls ...collective.Call) {
	c.Do(collective.Step{Action: collective.Enter, Calls: calls}, launch)
}

// Begin has the GPU begin the oldest launch that it has not ended.
func (c *Communicator) Begin() { c.Do(collective.Step{Action: collective.Begin}) }

// End has the GPU end that launch.
func (c *Communicator) End(took time.Duration) {
	c.Do(collective.Step{Action: collective.End, Took: took})
}

// Run makes a call once for each duration, and has the GPU end it after that time. By default the plugin
// times each of the first 31 calls, and learns of a time at the next call that it times.
func (c *Communicator) Run(call collective.Call, durations ...time.Duration) {
	var steps []collective.Step
	for _, took := range durations {
		steps = append(steps, collective.Step{Action: collective.Enter, Calls: []collective.Call{call}}, launch, collective.Step{Action: collective.End, Took: took})
	}
	for some := range slices.Chunk(steps, 1500) {
		c.Do(some...)
	}
}

// Capture makes a CUDA graph. NCCL shows its replays only if this rank uses the network in it, or with kernel events.
func (c *Communicator) Capture(usesNetwork bool, calls ...collective.Call) {
	c.Do(collective.Step{Action: collective.Capture, Calls: calls, Proxy: usesNetwork}, launch)
}

// Replay launches the latest graph.
func (c *Communicator) Replay() { c.Do(collective.Step{Action: collective.Replay}) }

// Finalize destroys or aborts the communicator: the profiler sees no difference.
func (c *Communicator) Finalize() { c.Do(collective.Step{Action: collective.Finalize}) }

// Snapshots asks each copy of the library in a rank on this machine.
func (r *Rank) Snapshots() []monitor.Snapshot {
	r.t.Helper()
	all, err := monitor.Gather()
	require.NoError(r.t, err)
	return slices.DeleteFunc(all, func(s monitor.Snapshot) bool { return s.Process.PID != r.PID() })
}

// Record is what the snapshot of a rank on this machine says of the communicator.
func (c *Communicator) Record() monitor.Communicator {
	c.rank.t.Helper()
	for _, snapshot := range c.rank.Snapshots() {
		for _, record := range snapshot.Communicators {
			if record.ID == strconv.FormatUint(c.ID, 16) && record.Rank == c.Rank {
				return record
			}
		}
	}
	require.FailNow(c.rank.t, "no snapshot holds the communicator")
	return monitor.Communicator{}
}

// eventDriver is a libcuda.so.1 that has only events.
var eventDriver = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "build", "test", "events", "libcuda.so.1")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	// Another test's rank may have the old file mapped. A test in another namespace may have this process id.
	staged, source := path+"."+rand.Text(), filepath.Join(root, "test/internal/collective/testdata/driver.c")
	if output, err := exec.Command("cc", "-Wall", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", staged, source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the driver: %w\n%s", err, output)
	}
	return path, os.Rename(staged, path)
})
