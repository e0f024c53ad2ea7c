package command

import (
	"bufio"
	"encoding/json"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/test/internal/harness"
)

// benchCommand is the real command, whose ranks are copies of it.
func benchCommand(t *testing.T, arguments ...string) *exec.Cmd {
	t.Helper()
	return exec.CommandContext(t.Context(), harness.Command(t), append([]string{"bench"}, arguments...)...)
}

func TestBenchPrintsJSONForWeftByDefault(t *testing.T) {
	library := harness.PlainLibrary(t)
	output, err := benchCommand(t, "--quick", "--rounds", "1", "--sizes", "64 KiB, 8", "--device", "lo", "--json").Output()
	require.NoError(t, err)

	var report bench.Report
	require.NoError(t, json.Unmarshal(output, &report))
	require.Len(t, report.Plugins, 1)
	assert.Equal(t, library, report.Plugins[0].Library)
	require.Len(t, report.Plugins[0].Sizes, 2)
	ours, theirs := report.Plugins[0].Sizes[1], report.Baseline.Sizes[1]
	assert.Equal(t, 64<<10, ours.Bytes)
	assert.InEpsilon(t, ours.Bandwidth.Median/theirs.Bandwidth.Median, ours.BandwidthRatio, 1e-9)
	for _, key := range []string{"latency_us", "latency_ratio", "bandwidth_gb_per_s", "cpu_s_per_gb", "idle_cpu_percent"} {
		assert.Contains(t, string(output), `"`+key+`":`)
	}
}

func TestBenchRunsBetweenAListenerAndACaller(t *testing.T) {
	harness.PlainLibrary(t)
	listener := benchCommand(t, "--listen", "127.0.0.1:0")
	log, err := listener.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, listener.Start())
	announcement, err := bufio.NewReader(log).ReadString('\n')
	require.NoError(t, err)
	require.Regexp(t, `^waiting at 127.0.0.1:\d+ `, announcement)

	address := strings.Fields(announcement)[2]
	table, err := benchCommand(t, "--connect", address, "--quick", "--rounds", "1", "--sizes", "4k").CombinedOutput()
	require.NoError(t, err, "%s", table)
	assert.Regexp(t, `(?s)weft on lo .*\n +4 KiB( +[\d.]+){8}\n.*Data verified`, string(table))
	rest, _ := io.ReadAll(log)
	require.NoError(t, listener.Wait(), "%s", rest)
}

func TestBenchFailsWithoutFigures(t *testing.T) {
	harness.PlainLibrary(t)
	for want, arguments := range map[string][]string{
		"wrong data":     {harness.BuildTestPlugin(t, 8, "FLIPS_BYTE")},
		"no-such-plugin": {"no-such-plugin.so"},
		`no device is called "7"; the plugin offers 0 (lo)`: {"--device", "7"},
	} {
		output, err := benchCommand(t, append(arguments, "--quick", "--sizes", "65537")...).Output()
		var exit *exec.ExitError
		require.ErrorAs(t, err, &exit, want)
		assert.Contains(t, string(exit.Stderr), want)
		assert.Empty(t, output)
	}
}
