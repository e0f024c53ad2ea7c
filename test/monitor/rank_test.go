package monitor

import (
	"encoding/json"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/top"
	"weft/test/built"
	"weft/test/netns"
	"weft/test/puppet"
)

const (
	patience = 15 * time.Second
	small    = 1000
	large    = 1_000_000
)

// rank is the test's side of a process that has loaded the plugin.
type rank struct {
	*puppet.Process[order, reply]
	t        *testing.T
	warnings []string
}

func start(t *testing.T, on *netns.Host, env ...string) *rank {
	t.Helper()
	return startUnder(t, on, nil, env...)
}

func startUnder(t *testing.T, on *netns.Host, wrapper []string, env ...string) *rank {
	t.Helper()
	library := built.Library(t)
	wrapped := func(command ...string) *exec.Cmd { return on.Command(append(wrapper, command...)...) }
	r := &rank{Process: puppet.Start[order, reply](t, puppet.Spec{Name: "the rank", Command: wrapped, Env: env, Patience: 2 * patience}), t: t}
	t.Cleanup(r.Kill)
	r.must(order{Verb: doLoad, Path: library})
	return r
}

func (r *rank) call(o order) reply {
	r.t.Helper()
	answer := r.Ask(o)
	r.warnings = append(r.warnings, answer.Warnings...)
	return answer
}

func (r *rank) must(o order) reply {
	r.t.Helper()
	answer := r.call(o)
	require.Empty(r.t, answer.Failure, "%s: %v", o.Verb, r.warnings)
	return answer
}

func (r *rank) send(size int)    { r.must(order{Verb: doSend, Size: size}) }
func (r *rank) receive(size int) { r.must(order{Verb: doReceive, Size: size}) }
func (r *rank) finish()          { r.must(order{Verb: doFinish}) }

func connect(from, to *rank) {
	from.must(order{Verb: doConnect, Handle: to.must(order{Verb: doListen}).Handle})
	to.must(order{Verb: doAccept})
}

func transfer(from, to *rank, size int) {
	to.receive(size)
	from.send(size)
	from.finish()
	to.finish()
}

// twoHosts are joined by eth0 and eth1.
func twoHosts(t *testing.T) (first, second *netns.Host) {
	t.Helper()
	first = netns.New(t, "node01")
	second = first.Neighbour("node02")
	first.Join(second, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	first.Join(second, "eth1", "10.0.1.1/24", "10.0.1.2/24")
	return first, second
}

func weft(t *testing.T, on *netns.Host, args ...string) string {
	t.Helper()
	return on.Run(append([]string{built.Command(t)}, args...)...)
}

var quickly = []string{"--interval=100ms", "--min-wait=100ms"}

func save(t *testing.T, on *netns.Host) string {
	t.Helper()
	return weft(t, on, append([]string{"top", "--once", "--json"}, quickly...)...)
}

func parse(t *testing.T, saved string) (report top.Report) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(saved), &report), saved)
	return report
}

func look(t *testing.T, on *netns.Host) top.Report {
	t.Helper()
	return parse(t, save(t, on))
}

// eventually is for a condition that may itself fail the test.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	assert.NoError(t, repeat(func() (bool, error) { return holds(), nil }), what)
}
