package failover

import (
	"bytes"
	"encoding/gob"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/host"
)

// Host is where a rank runs, such as a netns.Host.
type Host interface {
	// Command prepares a program whose process id is its own.
	Command(command ...string) *exec.Cmd
	// Run runs a system program, which must succeed, and returns its output.
	Run(command ...string) string
}

// Side describes one rank.
type Side struct {
	Host Host
	// Interfaces are those of its rails. The two sides' are cabled in order.
	Interfaces []string
	Env        []string
}

// Rank is the test's side of a process that has loaded the plugin.
type Rank struct {
	Side
	// Sending and Receiving are as of the last poll.
	Sending, Receiving Progress

	t       testing.TB
	name    string
	process *exec.Cmd
	output  bytes.Buffer
	input   io.Closer
	orders  *gob.Encoder
	pipe    *os.File
	replies *gob.Decoder
	log     []host.LogLine
	absent  bool // stopped or killed
	pause   time.Duration
}

func startRank(t testing.TB, name string, c Config, side Side) *Rank {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	r := &Rank{Side: side, t: t, name: name, process: side.Host.Command(self, rankArgument)}
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "NCCL_") || strings.HasPrefix(pair, "FI_")
	})
	r.process.Env = slices.Concat(inherited, side.Env)
	input, err := r.process.StdinPipe()
	require.NoError(t, err)
	pipe, theirEnd, err := os.Pipe()
	require.NoError(t, err)
	r.input, r.orders, r.pipe, r.replies = input, gob.NewEncoder(input), pipe, gob.NewDecoder(pipe)
	r.process.Stdout, r.process.Stderr, r.process.ExtraFiles = &r.output, &r.output, []*os.File{theirEnd}
	require.NoError(t, r.process.Start())
	t.Cleanup(r.finish)
	require.NoError(t, theirEnd.Close())
	r.call(order{Verb: doInit, Library: c.Library, PollEvery: c.PollEvery})
	return r
}

// finish holds the rank to a clean, silent exit. Wrong data ends it otherwise.
func (r *Rank) finish() {
	if r.process.ProcessState == nil {
		_ = r.process.Process.Signal(unix.SIGCONT) // Wait reports a rank that has died
		_ = r.input.Close()
		hang := time.AfterFunc(patience, func() { _ = r.process.Process.Signal(unix.SIGQUIT) })
		_ = r.process.Wait() // judged by the status
		hang.Stop()
		assert.True(r.t, r.process.ProcessState.Success(), "%s ended with %v", r.name, r.process.ProcessState)
	}
	_ = r.pipe.Close()
	assert.Empty(r.t, r.output.String(), "the stdout and stderr of %s", r.name)
}

func (r *Rank) call(o order) (answer reply) {
	r.t.Helper()
	require.NoError(r.t, r.pipe.SetReadDeadline(time.Now().Add(patience)))
	require.NoError(r.t, r.orders.Encode(o), "%s has died", r.name)
	require.NoError(r.t, r.replies.Decode(&answer), "%s has died or hangs", r.name)
	r.Sending, r.Receiving, r.log = answer.Sending, answer.Receiving, append(r.log, answer.Log...)
	r.pause = max(r.pause, answer.Receiving.LongestPause)
	for _, line := range answer.Log {
		note(r.t, "%s: %s", r.name, line.Text)
	}
	return answer
}

// note keeps a line for the test's log. A benchmark would print it among its figures.
func note(t testing.TB, format string, args ...any) {
	t.Helper()
	if _, timed := t.(*testing.B); !timed || testing.Verbose() {
		t.Logf(time.Now().Format("15:04:05.000 ")+format, args...)
	}
}

// Lines returns what the rank has logged at a level that holds all the fragments.
func (r *Rank) Lines(level host.LogLevel, fragments ...string) (texts []string) {
	for _, line := range r.log {
		lacks := func(fragment string) bool { return !strings.Contains(line.Text, fragment) }
		if line.Level == level && !slices.ContainsFunc(fragments, lacks) {
			texts = append(texts, line.Text)
		}
	}
	return texts
}

// Warnings returns the warnings that hold all the fragments.
func (r *Rank) Warnings(fragments ...string) []string { return r.Lines(host.LogWarn, fragments...) }

// Kill ends the rank with no chance to say goodbye.
func (r *Rank) Kill() {
	r.t.Helper()
	r.absent = true
	require.NoError(r.t, r.process.Process.Kill())
	require.Error(r.t, r.process.Wait())
}

// Stop freezes the rank until resume.
func (r *Rank) Stop() (resume func()) {
	r.t.Helper()
	r.absent = true
	require.NoError(r.t, r.process.Process.Signal(unix.SIGSTOP))
	return func() {
		require.NoError(r.t, r.process.Process.Signal(unix.SIGCONT))
		r.absent = false
	}
}
