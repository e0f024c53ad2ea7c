package harness

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
)

// Process is a child of a test. If it still runs when the test ends, it must exit cleanly once its link closes.
type Process struct {
	*child.Process
	t       testing.TB
	name    string
	timeout time.Duration
	output  bytes.Buffer
	stopped bool
}

// StartProcess starts a child and keeps its output. Its exit counts as a hang after the timeout.
func StartProcess(t testing.TB, name string, timeout time.Duration, spec child.Spec) *Process {
	t.Helper()
	p := &Process{t: t, name: name, timeout: timeout}
	spec.Output = &p.output
	var err error
	p.Process, err = child.Start(context.Background(), spec) // the test's context ends before its clean-up
	require.NoError(t, err)
	t.Cleanup(p.Exit)
	return p
}

// Exit lets the process end by itself, unless it has ended.
func (p *Process) Exit() {
	_ = p.Close()
	if p.State() != nil {
		return
	}
	p.Resume()
	hang := time.AfterFunc(p.timeout, func() { p.Signal(unix.SIGQUIT) })
	defer hang.Stop()
	assert.NoError(p.t, p.Wait(), "the exit of %s, which printed:\n%s", p.name, &p.output)
}

// TakeOutput returns what a process that has ended printed, and forgets it.
func (p *Process) TakeOutput() string {
	require.NotNil(p.t, p.State(), "%s is still running", p.name)
	defer p.output.Reset()
	return p.output.String()
}

// Kill ends the process with no chance to notify its peers, unless it has ended.
func (p *Process) Kill() {
	p.t.Helper()
	if p.State() == nil {
		p.Signal(unix.SIGKILL)
		require.Error(p.t, p.Wait())
	}
}

// Stop returns once the process is frozen.
func (p *Process) Stop() {
	p.t.Helper()
	p.stopped = true
	p.Signal(unix.SIGSTOP)
	require.NoError(p.t, unix.Waitid(unix.P_PID, p.PID(), new(unix.Siginfo), unix.WSTOPPED, nil))
}

// Resume undoes Stop.
func (p *Process) Resume() {
	p.stopped = false
	p.Signal(unix.SIGCONT)
}

// Running reports whether the process has neither ended nor been stopped.
func (p *Process) Running() bool { return !p.stopped && p.State() == nil }
