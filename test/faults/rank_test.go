package faults

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/built"
	"weft/test/netns"
	"weft/test/puppet"
)

// patience is how long anything may take before it counts as a hang.
const patience = 15 * time.Second

// setup describes a rank's process.
type setup struct {
	on      *netns.Host // nil is this machine, where the rank keeps to loopback
	env     []string
	lateEnv []string // set through libc once the process runs
	library string
	abi     nccl.ABI // zero is the newest
	spare   int      // if not 0, the number of descriptors left free before the library loads
}

// rank is the test's side of a process that has loaded the plugin.
type rank struct {
	*puppet.Process[order, reply]
	t *testing.T

	devices []string
	log     []nccl.LogLine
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
	spec := puppet.Spec{Name: "the rank", Command: here, Env: append([]string{"NCCL_SOCKET_IFNAME==lo"}, s.env...), Patience: patience}
	if s.on != nil {
		spec.Command, spec.Env = s.on.Command, s.env
	}
	r := &rank{Process: puppet.Start[order, reply](t, spec), t: t}
	t.Cleanup(r.finish)

	for _, pair := range s.lateEnv {
		r.must(order{Verb: doSetenv, Text: pair})
	}
	if s.spare > 0 {
		r.must(order{Verb: doExhaust, Count: s.spare})
	}
	r.devices = r.must(order{Verb: doInit, Text: s.library, ABI: s.abi}).Devices
	return r
}

func here(command ...string) *exec.Cmd { return exec.Command(command[0], command[1:]...) }

// finish leaves no warning unexplained.
func (r *rank) finish() {
	assert.Empty(r.t, r.lines(nccl.LogWarn)[r.checked:], "unexpected warnings")
	for _, line := range r.log {
		r.t.Logf("rank %d: %s", r.PID(), line.Text)
	}
}

// call has the rank carry out one order. The error is the plugin's result code.
func (r *rank) call(o order) (reply, error) {
	r.t.Helper()
	answer := r.Ask(o)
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

func (r *rank) lines(level nccl.LogLevel) (texts []string) {
	for _, line := range r.log {
		if line.Level == level {
			texts = append(texts, line.Text)
		}
	}
	return texts
}

// takeWarnings returns the warnings since the last call.
func (r *rank) takeWarnings() []string {
	warnings := r.lines(nccl.LogWarn)[r.checked:]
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
