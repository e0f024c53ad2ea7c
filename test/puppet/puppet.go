// Package puppet runs the test binary again, as a rank that carries out the test's orders.
package puppet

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
)

const (
	argument          = "as-rank"
	repliesDescriptor = 3
)

// Strings returns a puppet's ends of the conversation. In the test's own process it reports false.
func Strings() (orders *gob.Decoder, replies *gob.Encoder, isPuppet bool) {
	if len(os.Args) != 2 || os.Args[1] != argument {
		return nil, nil, false
	}
	return gob.NewDecoder(os.Stdin), gob.NewEncoder(os.NewFile(repliesDescriptor, "replies")), true
}

// Spec describes a puppet's process.
type Spec struct {
	Name string
	// Command prepares a program whose process id is its own, as netns.Host.Command does.
	Command func(command ...string) *exec.Cmd
	// Env adds to the test's environment, less the variables of NCCL and libfabric. A puppet
	// takes every warning from its logger, and so has NCCL_DEBUG=WARN unless Env says otherwise.
	Env []string
	// Patience is how long an order or the exit may take before it counts as a hang.
	Patience time.Duration
}

// Process is the test's side of a puppet. When the test ends, it must exit cleanly and have printed nothing.
type Process[Order, Reply any] struct {
	t       testing.TB
	spec    Spec
	command *exec.Cmd
	output  bytes.Buffer
	input   io.Closer
	orders  *gob.Encoder
	pipe    *os.File
	replies *gob.Decoder
}

// Start starts a puppet.
func Start[Order, Reply any](t testing.TB, spec Spec) *Process[Order, Reply] {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	p := &Process[Order, Reply]{t: t, spec: spec, command: spec.Command(self, argument)}
	p.command.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "NCCL_") || strings.HasPrefix(pair, "FI_")
	}), append([]string{"NCCL_DEBUG=WARN"}, spec.Env...)...)
	input, err := p.command.StdinPipe()
	require.NoError(t, err)
	pipe, theirEnd, err := os.Pipe()
	require.NoError(t, err)
	p.input, p.orders, p.pipe, p.replies = input, gob.NewEncoder(input), pipe, gob.NewDecoder(pipe)
	p.command.Stdout, p.command.Stderr, p.command.ExtraFiles = &p.output, &p.output, []*os.File{theirEnd}
	require.NoError(t, p.command.Start())
	t.Cleanup(func() {
		p.Exit()
		_ = p.pipe.Close()
		assert.Empty(t, p.output.String(), "the stdout and stderr of %s", spec.Name)
	})
	require.NoError(t, theirEnd.Close())
	return p
}

// PID returns the process id.
func (p *Process[Order, Reply]) PID() int { return p.command.Process.Pid }

// Ask has the puppet carry out one order.
func (p *Process[Order, Reply]) Ask(order Order) (reply Reply) {
	p.t.Helper()
	require.NoError(p.t, p.pipe.SetReadDeadline(time.Now().Add(p.spec.Patience)))
	require.NoError(p.t, p.orders.Encode(order), "%s has died", p.spec.Name)
	require.NoError(p.t, p.replies.Decode(&reply), "%s died or hung in %v", p.spec.Name, order)
	return reply
}

// Exit lets the puppet end by itself, unless it has ended.
func (p *Process[Order, Reply]) Exit() {
	if p.command.ProcessState != nil {
		return
	}
	_ = p.command.Process.Signal(unix.SIGCONT) // Wait reports one that has died
	_ = p.input.Close()
	hang := time.AfterFunc(p.spec.Patience, func() { _ = p.command.Process.Signal(unix.SIGQUIT) })
	defer hang.Stop()
	assert.NoError(p.t, p.command.Wait(), "the exit of %s", p.spec.Name)
}

// TakeOutput returns what a puppet that has ended printed, which is then no fault.
func (p *Process[Order, Reply]) TakeOutput() string {
	require.NotNil(p.t, p.command.ProcessState, "%s is still running", p.spec.Name)
	defer p.output.Reset()
	return p.output.String()
}

// Kill ends the puppet with no chance to say goodbye, unless it has ended.
func (p *Process[Order, Reply]) Kill() {
	p.t.Helper()
	if p.command.ProcessState == nil {
		require.NoError(p.t, p.command.Process.Kill())
		require.Error(p.t, p.command.Wait())
	}
}

// Stop returns once the puppet is frozen.
func (p *Process[Order, Reply]) Stop() {
	p.t.Helper()
	require.NoError(p.t, p.command.Process.Signal(unix.SIGSTOP))
	require.NoError(p.t, unix.Waitid(unix.P_PID, p.PID(), new(unix.Siginfo), unix.WSTOPPED, nil))
}

// Resume undoes Stop.
func (p *Process[Order, Reply]) Resume() {
	p.t.Helper()
	require.NoError(p.t, p.command.Process.Signal(unix.SIGCONT))
}
