package command

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/test/internal/harness"
)

func optionsFor(t *testing.T, libraries ...string) bench.Options {
	return bench.Options{Libraries: libraries, Log: t.Output()}
}

func soundPlugin(t *testing.T) string {
	t.Helper()
	return harness.BuildTestPlugin(t, 8, harness.NoFault)
}

func shortPlan(sizes ...int) bench.Plan {
	return bench.Plan{Sizes: sizes, Rounds: 1, BatchTime: time.Millisecond, IdleTime: time.Millisecond}
}

func TestBenchMeasuresEveryLibraryAtEverySize(t *testing.T) {
	plan := shortPlan(1, 11, 300<<10+1)
	plan.Rounds = 2
	report, err := bench.Run(t.Context(), optionsFor(t, harness.Library(t), soundPlugin(t)), plan)
	require.NoError(t, err)

	require.Len(t, report.Plugins, 2)
	assert.Equal(t, "weft", report.Plugins[0].Name)
	assert.Equal(t, "lo", report.Plugins[0].Device)
	assert.NotEqual(t, "weft", report.Plugins[1].Name)
	for _, result := range append(report.Plugins, report.Baseline) {
		require.Len(t, result.Sizes, len(plan.Sizes))
		for i, size := range result.Sizes {
			assert.Equal(t, plan.Sizes[i], size.Bytes)
			for _, figure := range []bench.Figure{size.Latency, size.Bandwidth, size.CPU} {
				assert.Len(t, figure.Rounds, plan.Rounds)
				assert.Positive(t, figure.Min)
			}
		}
	}
}

func TestBenchNamesWhatABrokenPluginDid(t *testing.T) {
	for _, c := range []struct {
		fault harness.PluginFault
		size  int
		want  string
	}{
		{"FLIPS_BYTE", 65537, "latency at 65537 B: rank 1: wrong data: the first or last bytes of message 0"},
		{"FLIPS_FAR_BYTE", 9 << 20, "wrong data: byte 4718592 of message 0"},
		{"WRONG_SIZE", 100, "wrong data"},
		{"CRASHES", 8, "the process ended early"},
		{"LACKS_SLOT", 8, "the plugin's table lacks"},
	} {
		t.Run(string(c.fault), func(t *testing.T) {
			library := harness.BuildTestPlugin(t, 8, c.fault)
			_, err := bench.Run(t.Context(), optionsFor(t, library), shortPlan(c.size))
			require.ErrorContains(t, err, library+": ")
			assert.ErrorContains(t, err, c.want)
		})
	}
}
