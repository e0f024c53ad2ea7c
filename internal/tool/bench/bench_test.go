package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReportDerivesFiguresFromCosts(t *testing.T) {
	round := func(roundTrip, perMessage float64) turn {
		return turn{
			name: "weft", device: "eth0", idleCores: 0.005,
			latency: []cost{{seconds: roundTrip}}, stream: []cost{{perMessage, 2 * perMessage}},
		}
	}
	report := newReport([]contender{{}, {"weft.so", "tcp"}}, Plan{Sizes: []int{1e6}, Rounds: 3}, route{}, [][]turn{
		{round(10e-6, 1e-4), round(10e-6, 1e-4), round(10e-6, 1e-4)},
		{round(90e-6, 1e-3), round(15e-6, 2e-4), round(12e-6, 1e-4)},
	})
	assert.InDeltaSlice(t, []float64{45, 7.5, 6}, report.Plugins[0].Sizes[0].Latency.Rounds, 1e-9)
	assert.Regexp(t, `1000000 B +7.50 +5.00 +1.50 +5.00 +10.0 +0.50 +0.400 +0.200\n`, report.Table())
	assert.Contains(t, report.Table(), "Connected but idle: 0.50% of a core")
	assert.Contains(t, report.Table(), "weft on eth0, back end tcp (weft.so)")
}

func TestEachLibraryRunsOnEachBackEnd(t *testing.T) {
	options := Options{Libraries: []string{"a.so", "b.so"}}
	assert.Equal(t, []contender{{}, {"a.so", ""}, {"b.so", ""}}, options.contenders())
	options.Backends = []string{"tcp", "ofi"}
	assert.Equal(t, []contender{{}, {"a.so", "tcp"}, {"a.so", "ofi"}, {"b.so", "tcp"}, {"b.so", "ofi"}}, options.contenders())
}

func TestStaleDataCannotPass(t *testing.T) {
	for _, size := range []int{1, 8, 13, 5000} {
		b := batch{Stream: true, Size: size, Seed: 1}
		out, in := newPayload(b, 0, make([]byte, memoryFor(b))), newPayload(b, 0, make([]byte, memoryFor(b)))
		out.fill()
		in.spoil()
		for message := range 3 * inFlight {
			require.Error(t, in.checkArrival(message, size), "size %d, undelivered message %d", size, message)
			copy(in.slot(message), out.stamped(message))
			require.NoError(t, in.checkArrival(message, size))
		}
		require.NoError(t, in.verify(3*inFlight))

		in.spoil()
		require.Error(t, in.verify(3*inFlight), "size %d: an earlier batch's bytes", size)
	}
}

func TestParseSizes(t *testing.T) {
	for list, want := range map[string][]int{
		"8":                     {8},
		"512K,512KiB,512kb":     {512 << 10},
		" 1m , 8B,":             {8, 1 << 20},
		"64 KiB 8 1.5 M  0.25G": {8, 64 << 10, 3 << 19, 256 << 20},
	} {
		got, err := ParseSizes(list)
		require.NoError(t, err, list)
		assert.Equal(t, want, got, list)
	}
	for list, want := range map[string]string{
		" , ":   "empty",
		"8,big": `"big" is not a size`,
		"-1":    `"-1" is not a size`,
		"4 X":   `"4 X" is not a size`,
		"0":     "from 1 B to 256 MiB",
		"1.5":   "whole number of bytes",
		"1G":    "from 1 B to 256 MiB",
	} {
		_, err := ParseSizes(list)
		assert.ErrorContains(t, err, want, list)
	}
}
