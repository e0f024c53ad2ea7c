package fabrics

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

var comms = flag.Int("comms", 1024, "send and receive comms in BenchmarkScale, two for each connection")

func warnings() []nccl.LogLine {
	return slices.DeleteFunc(nccl.TakeLog(), func(line nccl.LogLine) bool { return line.Level != nccl.LogWarn })
}

func TestIdleCommsAreCheap(t *testing.T) {
	if !harness.IsIsolated() {
		t.Parallel()
	}
	for _, backend := range []harness.Backend{harness.TCP, harness.OFI} {
		t.Run(string(backend), func(t *testing.T) {
			// On busy cores a backlog looks like silence, and the first probe opens a lane that stays.
			isolate(t, []string{backend.Setting(), "NCCL_WEFT_SILENCE_TIMEOUT=1m"}, func() { checkIdleComms(t) })
		})
	}
}

func checkIdleComms(t *testing.T) {
	const count = 1024
	c := newScaleRank(t)
	defer c.close(c.warmUp())
	descriptors, resident := c.descriptors(), c.residentKiB()

	all := c.connect(count / 2)
	c.workThenIdle(all)
	assert.LessOrEqual(t, c.descriptors()-descriptors, count, "descriptors")
	assert.LessOrEqual(t, (c.residentKiB()-resident)/count, 256, "KiB for each comm")

	c.work(all[:8])
	c.close(all)
	c.awaitDescriptors(descriptors)
}

func TestCommsPastTheLimitAreRefused(t *testing.T) { isolate(t, nil, func() { checkCommLimit(t) }) }

func checkCommLimit(t *testing.T) {
	const limit = 65536
	c := newScaleRank(t)
	properties, err := c.net.Properties(0)
	require.NoError(t, err)
	assert.Equal(t, limit, properties.MaxComms)
	working := c.connect(1)
	defer c.close(working)

	handle := nccl.NewHandle()
	defer handle.Free()
	nccl.TakeLog()
	var last *nccl.ListenComm
	for range limit - 2 {
		last, err = c.net.Listen(0, handle)
		c.must(err)
	}
	_, err = c.net.Connect(0, handle)
	require.ErrorIs(t, err, nccl.InvalidUsage)
	_, err = c.net.Listen(0, handle)
	require.ErrorIs(t, err, nccl.InvalidUsage)
	logged := warnings()
	require.Len(t, logged, 2)
	assert.Contains(t, logged[0].Text, "has 65536 comms open, which is weft's limit")

	c.work(working)
	require.NoError(t, last.Close())
	_, err = c.net.Listen(0, handle)
	require.NoError(t, err)
}

// batchTime returns the median time of a batch of messages.
func (c *scaleRank) batchTime(busy []connection, size, batch int) float64 {
	var seconds []float64
	for began := time.Now(); time.Since(began) < 50*time.Millisecond; {
		start := time.Now()
		for range batch {
			c.transfer(busy, size)
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return harness.Median(seconds)
}

// BenchmarkScale measures memory too, so it needs a process to itself: run it with -run '^$' -bench Scale -benchtime 1x.
func BenchmarkScale(b *testing.B) {
	require.NoError(b, nccl.Setenv("NCCL_WEFT_BACKEND", string(harness.ChosenBackend())))
	c, reference := newScaleRank(b), loadScaleRank(b, harness.CopyLibrary(b, harness.PlainLibrary(b)))
	busy, alone := c.warmUp(), reference.warmUp()
	defer c.close(busy)
	defer reference.close(alone)
	// The two take turns, since a machine's speed drifts by more than the effect.
	slowdown := func(size, batch int) float64 {
		defer c.awaitDescriptors(c.descriptors())
		ratios := make([]float64, 101)
		for i := range ratios {
			ratios[i] = c.batchTime(busy, size, batch) / reference.batchTime(alone, size, batch)
		}
		return harness.Median(ratios)
	}
	descriptors, resident := c.descriptors(), c.residentKiB()
	timed := func(stage string, work func()) {
		began, used := time.Now(), c.cpuTime()
		work()
		b.ReportMetric(time.Since(began).Seconds(), stage+"-s")
		b.ReportMetric((c.cpuTime() - used).Seconds(), stage+"-cpu-s")
	}

	var all []connection
	timed("connect", func() { all = c.connect(*comms / 2) })
	// In waves, so that the bulk paths of 10,000 comms need not all be open at once.
	for wave := range slices.Chunk(all, 2000) {
		c.workThenIdle(wave)
	}
	b.ReportMetric(float64(c.residentKiB()-resident)/float64(*comms), "KiB/comm")
	b.ReportMetric(slowdown(8, 500), "x-8B-time")
	b.ReportMetric(slowdown(large, 20), "x-256KiB-time")
	b.ReportMetric(float64(c.descriptors()-descriptors)/float64(*comms), "descriptors/comm")
	timed("close", func() {
		c.close(all)
		c.awaitDescriptors(descriptors)
	})
	b.ReportMetric(0, "ns/op")
	for _, warning := range warnings() {
		b.Log(warning.Text)
	}
}
