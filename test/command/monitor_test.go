package command

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/top"
	"weft/test/internal/harness"
)

const (
	small = 1000
	// large is more than weft copies on any link, so a send waits for its receiver.
	large = 3_000_000
)

func startRank(t *testing.T, on *harness.Host, env ...string) *harness.Rank {
	t.Helper()
	return startRankUnder(t, on, nil, env...)
}

func startRankUnder(t *testing.T, on *harness.Host, wrapper []string, env ...string) *harness.Rank {
	t.Helper()
	r := harness.RankSpec{Host: on, Wrapper: wrapper, Env: env, Timeout: 2 * harness.Timeout, MayWarn: true}.Start(t)
	t.Cleanup(r.Kill)
	return r
}

// post posts one message, and does not test it.
func post(t *testing.T, e *harness.End, size int) *harness.Step {
	t.Helper()
	message := e.Message(size)
	harness.StaysPending(t, 0, message)
	return message
}

func weft(t *testing.T, on *harness.Host, args ...string) string {
	t.Helper()
	return on.Run(append([]string{harness.Command(t)}, args...)...)
}

var quickly = []string{"--interval=100ms", "--min-wait=100ms"}

func saveReport(t *testing.T, on *harness.Host) string {
	t.Helper()
	return weft(t, on, append([]string{"top", "--once", "--json"}, quickly...)...)
}

func parseReport(t *testing.T, saved string) (report top.Report) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(saved), &report), saved)
	return report
}

func liveReport(t *testing.T, on *harness.Host) top.Report {
	t.Helper()
	return parseReport(t, saveReport(t, on))
}
