package harness

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
)

const isolatedRole = "isolated-test"

var parent child.Link

// Parent returns an isolated test's link to the test that started it.
func Parent() child.Link { return parent }

// IsIsolated reports whether this process runs one test for Isolated.
func IsIsolated() bool { return parent.Conn != nil }

// Isolated describes a fresh process that runs the calling test again. It is for a test that loads the plugin or
// libfabric itself, since those read their settings once in each process.
type Isolated struct {
	Env     []string // adds to the test's environment
	Wrapper []string
}

// Run runs the body in the fresh process, where it must pass.
func (i Isolated) Run(t *testing.T, body func()) {
	t.Helper()
	if IsIsolated() {
		body()
		return
	}
	p := i.Start(t, "-test.timeout=3m")
	err := p.Wait()
	output := p.TakeOutput()
	require.NoError(t, err, output)
	require.Contains(t, output, "--- PASS: "+t.Name()+" ")
	t.Log(output)
}

// Start starts the fresh process, with more flags for its tests. The test must not call Start again there.
func (i Isolated) Start(t *testing.T, flags ...string) *Process {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	return StartProcess(t, "the isolated test", 2*time.Minute, child.Spec{
		Role: child.Role{Name: isolatedRole}, Args: append([]string{"-test.run=" + pattern, "-test.v"}, flags...),
		Wrapper: i.Wrapper, Env: slices.Concat(os.Environ(), i.Env),
	})
}
