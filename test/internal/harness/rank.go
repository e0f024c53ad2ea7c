package harness

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

// RankSpec describes a rank. Every field is optional.
type RankSpec struct {
	Name    string
	Host    *Host    // nil is this machine, where the rank keeps to loopback
	Wrapper []string // runs on the host
	// Env adds to the test's environment, less the variables of NCCL and libfabric. The test
	// sees every warning, so a rank has NCCL_DEBUG=WARN unless Env says otherwise.
	Env     []string
	Library string   // by default that of Library
	ABI     nccl.ABI // by default the newest
	// TrafficClass is that of the communicator which the next Init makes.
	TrafficClass *int
	// Timeout is for each request and for the exit; by default Timeout.
	Timeout time.Duration
	// MayWarn lets the test end with warnings that it has not taken.
	MayWarn bool
}

// Rank is a process that loads the plugin, and makes one call for each request of the test. So the test does
// all the polling, and can inject a fault at any point. The process must print nothing that the test does not take.
type Rank struct {
	*Process
	RankSpec
	// Devices are the names that the last Init or ListDevices found.
	Devices []string
	// Properties are theirs.
	Properties []nccl.Properties
	// Sending and Receiving are those of a Job's streams, as of the last request.
	Sending, Receiving Progress

	log           []nccl.LogLine
	takenWarnings int
	communicators int
	longestPause  time.Duration
}

// Start starts a rank and calls Init.
func (s RankSpec) Start(t testing.TB) *Rank {
	t.Helper()
	r := s.Spawn(t)
	r.Init()
	return r
}

// Spawn starts a rank that has not loaded the plugin yet.
func (s RankSpec) Spawn(t testing.TB) *Rank {
	t.Helper()
	s.Name, s.Timeout = cmp.Or(s.Name, "rank"), cmp.Or(s.Timeout, Timeout)
	if s.Library == "" {
		s.Library = Library(t)
	}
	env := append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "NCCL_") || strings.HasPrefix(pair, "FI_")
	}), "NCCL_DEBUG=WARN", ChosenBackend().Setting())
	if s.Host == nil {
		s.Host, env = ThisHost(t), append(env, "NCCL_SOCKET_IFNAME==lo")
	}
	spec := child.Spec{Role: rankRole, Wrapper: s.Host.Enter(s.Wrapper...), Env: append(env, s.Env...)}
	r := &Rank{Process: StartProcess(t, s.Name, s.Timeout, spec), RankSpec: s}
	t.Cleanup(func() {
		r.Exit()
		assert.Empty(t, r.TakeOutput(), "the stdout and stderr of %s", s.Name)
		if !s.MayWarn {
			assert.Empty(t, r.TakeWarnings(), "unexpected warnings")
		}
	})
	return r
}

// call has the rank carry out one request. The error is the plugin's result code.
func (r *Rank) call(req request) (reply, error) {
	r.t.Helper()
	require.NoError(r.t, child.Send(r.Link, req), "%s has died", r.Name)
	answer, err := child.Receive[reply](context.Background(), r.Link, r.Timeout)
	require.NoError(r.t, err, "%s died or hung in %s", r.Name, req.Op)
	r.Sending, r.Receiving, r.log = answer.Sending, answer.Receiving, append(r.log, answer.Log...)
	r.longestPause = max(r.longestPause, answer.Receiving.LongestPause)
	for _, line := range answer.Log {
		logf(r.t, "%s %d: %s", r.Name, r.PID(), line.Text)
	}
	require.Empty(r.t, answer.Broken, req.Op)
	if answer.Result != 0 {
		return answer, answer.Result
	}
	return answer, nil
}

func (r *Rank) must(req request) reply {
	r.t.Helper()
	answer, err := r.call(req)
	require.NoError(r.t, err, req.Op)
	return answer
}

// logf keeps a line for the test's log. A benchmark would print it among its figures.
func logf(t testing.TB, format string, args ...any) {
	t.Helper()
	if _, timed := t.(*testing.B); !timed || testing.Verbose() {
		t.Logf(time.Now().Format("15:04:05.000 ")+format, args...)
	}
}

// Init loads r.Library and calls init, as for a new communicator. That must succeed even where weft declines.
func (r *Rank) Init() {
	r.setDevices(r.must(request{Op: opInit, Text: r.Library, ABI: r.ABI, TrafficClass: r.TrafficClass}).Devices)
}

// ListDevices asks the plugin for its devices again.
func (r *Rank) ListDevices() { r.setDevices(r.must(request{Op: opDevices}).Devices) }

func (r *Rank) setDevices(devices []nccl.Properties) {
	r.Properties, r.Devices = devices, nil
	for _, device := range devices {
		r.Devices = append(r.Devices, device.Name)
	}
}

// Setenv sets NAME=value through libc.
func (r *Rank) Setenv(pair string) { r.must(request{Op: opSetenv, Text: pair}) }

// Getenv reads a variable through libc.
func (r *Rank) Getenv(name string) string { return r.must(request{Op: opGetenv, Text: name}).Text }

// Usage returns what the process holds.
func (r *Rank) Usage() Usage { return r.must(request{Op: opMeasure}).Usage }

// AwaitUsage returns the first usage that is as wanted, or the last at the timeout.
func (r *Rank) AwaitUsage(wanted func(Usage) bool) Usage {
	for deadline := time.Now().Add(r.Timeout); ; time.Sleep(10 * time.Millisecond) {
		if now := r.Usage(); wanted(now) || time.Now().After(deadline) {
			return now
		}
	}
}

// HoldsConnections waits for dials and closes in the background.
func (r *Rank) HoldsConnections(count int) {
	r.t.Helper()
	require.Equal(r.t, count, r.AwaitUsage(func(u Usage) bool { return u.Connections == count }).Connections, "TCP connections")
}

// ExhaustDescriptors lowers the limit to DescriptorLimit, and takes all descriptors but the spare ones.
func (r *Rank) ExhaustDescriptors(spare int) { r.must(request{Op: opExhaust, Count: spare}) }

// ReleaseDescriptors gives back what ExhaustDescriptors took.
func (r *Rank) ReleaseDescriptors() { r.must(request{Op: opRelease}) }

// Lines returns what the rank has logged at a level that holds all the fragments.
func (r *Rank) Lines(level nccl.LogLevel, fragments ...string) (texts []string) {
	for _, line := range r.log {
		if line.Level == level {
			texts = append(texts, line.Text)
		}
	}
	return Containing(texts, fragments...)
}

// Containing returns the lines that hold all the fragments.
func Containing(lines []string, fragments ...string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(line, fragment) })
	})
}

// Warnings returns the warnings that hold all the fragments, taken or not.
func (r *Rank) Warnings(fragments ...string) []string { return r.Lines(nccl.LogWarn, fragments...) }

// TakeWarnings returns the warnings since the last call.
func (r *Rank) TakeWarnings() []string {
	warnings := r.Warnings()[r.takenWarnings:]
	r.takenWarnings += len(warnings)
	return warnings
}

// WarnedOnce requires exactly one new warning, holding all the fragments, and takes it.
func (r *Rank) WarnedOnce(fragments ...string) string {
	r.t.Helper()
	warnings := r.TakeWarnings()
	require.Len(r.t, warnings, 1)
	for _, fragment := range fragments {
		assert.Contains(r.t, warnings[0], fragment)
	}
	return warnings[0]
}
