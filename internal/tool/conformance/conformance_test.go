package conformance_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
	"weft/internal/tool/conformance"
	"weft/test/built"
)

func TestMain(m *testing.M) {
	child.Main(conformance.RankRole)
	os.Exit(m.Run())
}

func TestDefaults(t *testing.T) { checkWeft(t, "") }

// A machine with few cores would never choose workers by itself.
func TestWorkers(t *testing.T) { checkWeft(t, "", "NCCL_WEFT_WORKERS=2") }

func TestIPv6(t *testing.T) {
	checkWeft(t, "^(self-connection|many-pending|every-size|random-traffic|killed-sender)$",
		"NCCL_SOCKET_FAMILY=AF_INET6", "NCCL_WEFT_WORKERS=2")
}

func checkWeft(t *testing.T, pattern string, settings ...string) {
	options := conformance.Options{Library: built.Library(t), Env: append(settings, "NCCL_SOCKET_IFNAME=lo")}
	cases := conformance.Matching(regexp.MustCompile(pattern))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			result := conformance.Run(t.Context(), c, options)
			assert.True(t, result.Passed, "%s\n%s\n%s", c.Rule, result.Failure, result.Log)
		})
	}
}

func TestManualListsEveryCase(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/conformance.md")
	require.NoError(t, err)
	rows := regexp.MustCompile("(?m)^\\| `[a-z][a-z-]*` \\|.*$").FindAllString(string(manual), -1)
	var want []string
	for _, c := range conformance.Cases() {
		want = append(want, "| `"+c.Name+"` | "+c.Rule+" |")
	}
	assert.Equal(t, want, rows)
}
