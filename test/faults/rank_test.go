package faults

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

	"weft/test/built"
	"weft/test/host"
	"weft/test/netns"
)

// patience is how long anything may take before it counts as a hang.
const patience = 15 * time.Second

// setup describes a rank's process.
type setup struct {
	on      *netns.Host // nil is this machine, where the rank keeps to loopback
	env     []string
	lateEnv []string // set through libc once the process runs
	library string
	spare   int // if not 0, the number of descriptors left free before the library loads
}

// rank is the test's side of a process that has loaded the plugin.
type rank struct {
	t       *testing.T
	process *exec.Cmd
	output  bytes.Buffer
	input   io.Closer
	orders  *gob.Encoder
	pipe    *os.File
	replies *gob.Decoder

	devices []string
	log     []host.LogLine
	checked int // warnings that the test has accounted for
}

func start(t *testing.T, env ...string) *rank {
	t.Helper()
	return setup{env: env}.start(t)
}

func startOn(t *testing.T, on *netns.Host, env ...string) *rank {
	t.Helper()
	return setup{on: on, env: env}.start(t)
}

// start runs init, which must succeed even where weft declines.
func (s setup) start(t *testing.T) *rank {
	t.Helper()
	if s.library == "" {
		s.library = built.Library(t)
	}
	r := &rank{t: t, process: s.command(t)}
	input, err := r.process.StdinPipe()
	require.NoError(t, err)
	pipe, theirEnd, err := os.Pipe()
	require.NoError(t, err)
	r.input, r.orders, r.pipe, r.replies = input, gob.NewEncoder(input), pipe, gob.NewDecoder(pipe)
	r.process.Stdout, r.process.Stderr, r.process.ExtraFiles = &r.output, &r.output, []*os.File{theirEnd}
	require.NoError(t, r.process.Start())
	t.Cleanup(r.finish)
	require.NoError(t, theirEnd.Close())

	for _, pair := range s.lateEnv {
		r.must(order{Verb: doSetenv, Text: pair})
	}
	if s.spare > 0 {
		r.must(order{Verb: doExhaust, Count: s.spare})
	}
	r.devices = r.must(order{Verb: doInit, Text: s.library}).Devices
	return r
}

func (s setup) command(t *testing.T) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "NCCL_") || strings.HasPrefix(pair, "FI_")
	})
	var cmd *exec.Cmd
	if s.on != nil {
		cmd = s.on.Command(self, puppetArgument)
	} else {
		cmd, env = exec.Command(self, puppetArgument), append(env, "NCCL_SOCKET_IFNAME==lo")
	}
	cmd.Env = slices.Concat(env, s.env)
	return cmd
}

// finish holds every rank to a clean, silent exit with no warning left unexplained.
func (r *rank) finish() {
	if r.process.ProcessState == nil {
		_ = r.process.Process.Signal(unix.SIGCONT) // Wait reports a rank that has died
		_ = r.input.Close()
		hang := time.AfterFunc(patience, func() { _ = r.process.Process.Kill() })
		_ = r.process.Wait() // judged by the status
		hang.Stop()
		assert.True(r.t, r.process.ProcessState.Success(), "the rank ended with %v", r.process.ProcessState)
	}
	_ = r.pipe.Close()
	assert.Empty(r.t, r.output.String(), "the rank's stdout and stderr")
	assert.Empty(r.t, r.lines(host.LogWarn)[r.checked:], "unexpected warnings")
	for _, line := range r.log {
		r.t.Logf("rank %d: %s", r.process.Process.Pid, line.Text)
	}
}

func (r *rank) kill() {
	r.t.Helper()
	require.NoError(r.t, r.process.Process.Kill())
	require.Error(r.t, r.process.Wait())
}

func (r *rank) stop() {
	r.t.Helper()
	require.NoError(r.t, r.process.Process.Signal(unix.SIGSTOP))
	require.NoError(r.t, unix.Waitid(unix.P_PID, r.process.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
}

func (r *rank) resume() {
	r.t.Helper()
	require.NoError(r.t, r.process.Process.Signal(unix.SIGCONT))
}

// call has the rank carry out one order. The error is the plugin's result code.
func (r *rank) call(o order) (reply, error) {
	r.t.Helper()
	var answer reply
	require.NoError(r.t, r.pipe.SetReadDeadline(time.Now().Add(patience)))
	require.NoError(r.t, r.orders.Encode(o), "the rank has died")
	require.NoError(r.t, r.replies.Decode(&answer), "the rank died or hung in %s", o.Verb)
	r.log = append(r.log, answer.Log...)
	require.Empty(r.t, answer.Broken, o.Verb)
	if answer.Result != 0 {
		return answer, answer.Result
	}
	return answer, nil
}

func (r *rank) must(o order) reply {
	r.t.Helper()
	answer, err := r.call(o)
	require.NoError(r.t, err, o.Verb)
	return answer
}

func (r *rank) usage() usage {
	r.t.Helper()
	return r.must(order{Verb: doMeasure}).Usage
}

func (r *rank) getenv(name string) string {
	r.t.Helper()
	return r.must(order{Verb: doGetenv, Text: name}).Text
}

func (r *rank) lines(level host.LogLevel) (texts []string) {
	for _, line := range r.log {
		if line.Level == level {
			texts = append(texts, line.Text)
		}
	}
	return texts
}

// takeWarnings returns the warnings since the last call.
func (r *rank) takeWarnings() []string {
	warnings := r.lines(host.LogWarn)[r.checked:]
	r.checked += len(warnings)
	return warnings
}

// warnedOnce requires exactly one new warning, holding all the fragments.
func (r *rank) warnedOnce(fragments ...string) string {
	r.t.Helper()
	warnings := r.takeWarnings()
	require.Len(r.t, warnings, 1)
	for _, fragment := range fragments {
		assert.Contains(r.t, warnings[0], fragment)
	}
	return warnings[0]
}

// declined requires that weft offers no device and says why.
func (r *rank) declined(fragments ...string) {
	r.t.Helper()
	assert.Empty(r.t, r.devices)
	r.warnedOnce(fragments...)
}
