package failover

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"weft/internal/tool/nccl"
	"weft/test/puppet"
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
	process *puppet.Process[order, reply]
	log     []nccl.LogLine
	absent  bool // stopped or killed
	pause   time.Duration
}

func startRank(t testing.TB, name string, c Config, side Side) *Rank {
	t.Helper()
	r := &Rank{Side: side, t: t, name: name}
	r.process = puppet.Start[order, reply](t, puppet.Spec{Name: name, Command: side.Host.Command, Env: side.Env, Patience: patience})
	r.call(order{Verb: doInit, Library: c.Library, PollEvery: c.PollEvery})
	return r
}

func (r *Rank) call(o order) reply {
	r.t.Helper()
	answer := r.process.Ask(o)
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
func (r *Rank) Lines(level nccl.LogLevel, fragments ...string) (texts []string) {
	for _, line := range r.log {
		lacks := func(fragment string) bool { return !strings.Contains(line.Text, fragment) }
		if line.Level == level && !slices.ContainsFunc(fragments, lacks) {
			texts = append(texts, line.Text)
		}
	}
	return texts
}

// Warnings returns the warnings that hold all the fragments.
func (r *Rank) Warnings(fragments ...string) []string { return r.Lines(nccl.LogWarn, fragments...) }

// Kill ends the rank with no chance to say goodbye.
func (r *Rank) Kill() {
	r.t.Helper()
	r.absent = true
	r.process.Kill()
}

// Stop freezes the rank until resume.
func (r *Rank) Stop() (resume func()) {
	r.t.Helper()
	r.absent = true
	r.process.Stop()
	return func() {
		r.process.Resume()
		r.absent = false
	}
}
