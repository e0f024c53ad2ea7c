package harness

import (
	"os"
	"regexp"
	"slices"
	"strconv"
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

// Bench runs the body once in the fresh process, and reports the metrics that it reports there.
func (i Isolated) Bench(b *testing.B, body func()) {
	b.Helper()
	if IsIsolated() {
		body()
		return
	}
	p := i.start(b, "-test.run=^$", "-test.bench="+patternOf(b), "-test.benchtime=1x")
	err := p.Wait()
	output := p.TakeOutput()
	require.NoError(b, err, output)
	metrics := regexp.MustCompile(`\t +([-\d.]+) (\S+)`).FindAllStringSubmatch(output, -1)
	require.NotEmpty(b, metrics, output)
	b.ReportMetric(0, "ns/op")
	for _, metric := range metrics {
		value, err := strconv.ParseFloat(metric[1], 64)
		require.NoError(b, err)
		b.ReportMetric(value, metric[2])
	}
}

// Start starts the fresh process, with more flags for its tests. The test must not call Start again there.
func (i Isolated) Start(t *testing.T, flags ...string) *Process {
	t.Helper()
	return i.start(t, append([]string{"-test.run=" + patternOf(t), "-test.v"}, flags...)...)
}

func patternOf(t testing.TB) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
}

func (i Isolated) start(t testing.TB, flags ...string) *Process {
	t.Helper()
	return StartProcess(t, "the isolated test", 2*time.Minute, child.Spec{
		Role: child.Role{Name: isolatedRole}, Args: flags, Wrapper: i.Wrapper, Env: slices.Concat(os.Environ(), i.Env),
	})
}
