// Package harness is what the test suites share:
//
//   - the library and the command, built from the current sources (build.go);
//   - hosts, which are network namespaces (host.go), and the cables between them (links.go, delay.go);
//   - whole clusters of those, as test/cluster/layout makes them up (cluster.go);
//   - ranks, which are processes that make one plugin call for each request of the test (rank.go, end.go);
//   - jobs, which are two ranks that keep checked traffic going while the test breaks links (job.go, linkfault.go);
//   - a way to run a test's own body in a fresh process (isolated.go);
//   - a C plugin that can be broken on purpose (testplugin.go), and a libfabric that poses as efa, cxi or opx (strict.go).
package harness

import (
	"flag"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/internal/tool/child"
	"weft/internal/tool/conformance"
)

// Timeout is how long anything on a real processor may take before it counts as a hang.
const Timeout = 15 * time.Second

// RunChild does not return if this process is the child of a test. Call it first in TestMain, with any roles of the suite's own.
func RunChild(m *testing.M, roles ...child.Role) {
	isolated := child.Role{Name: isolatedRole, Run: func(link child.Link) error {
		parent = link
		os.Exit(m.Run())
		return nil
	}}
	child.Main(append(roles, isolated, rankRole, delayRole, conformance.RankRole, bench.RankRole)...)
}

// RunFourAtOnce is for a suite whose tests mostly wait, so that more can run than there are cores.
// Call it before m.Run, which lets the command line overrule it.
func RunFourAtOnce() {
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
}

// Await polls until the condition holds. Unlike require.Eventually, it lets the condition fail the test.
func Await(t testing.TB, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting for %s", what)
	}
}

// CheckConformance runs the cases whose names match the pattern, each as a subtest.
func CheckConformance(t *testing.T, pattern string, options conformance.Options) {
	t.Helper()
	cases := conformance.Matching(regexp.MustCompile(pattern))
	require.NotEmpty(t, cases)
	options.Env = append([]string{ChosenBackend().Setting()}, options.Env...)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			result := conformance.Run(t.Context(), c, options)
			assert.True(t, result.Passed, "%s\n%s\n%s", c.Rule, result.Failure, result.Log)
		})
	}
}
