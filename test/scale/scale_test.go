package scale

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/built"
)

var comms = flag.Int("comms", 1024, "send and receive comms in BenchmarkScale, two for each connection")

func warnings() []nccl.LogLine {
	return slices.DeleteFunc(nccl.TakeLog(), func(line nccl.LogLine) bool { return line.Level != nccl.LogWarn })
}

func TestIdleCommsAreCheap(t *testing.T) {
	const count = 1024
	c := newCrowd(t)
	defer c.close(c.warmUp())
	descriptors, resident := c.descriptors(), c.residentKiB()

	all := c.connect(count / 2)
	c.workThenIdle(all)
	assert.LessOrEqual(t, c.descriptors()-descriptors, count, "descriptors")
	assert.LessOrEqual(t, (c.residentKiB()-resident)/count, 256, "KiB for each comm")

	c.work(all[:8])
	c.close(all)
	c.settle(descriptors)
}

func TestRefusalPastTheLimit(t *testing.T) {
	const limit = 65536
	c := newCrowd(t)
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
	said := warnings()
	require.Len(t, said, 2)
	assert.Contains(t, said[0].Text, "has 65536 comms open, which is weft's limit")

	c.work(working)
	require.NoError(t, last.Close())
	_, err = c.net.Listen(0, handle)
	require.NoError(t, err)
}

// quickest returns the time of the best batch of messages, which other load disturbs least.
func (c *crowd) quickest(busy []connection, size, batch int) time.Duration {
	best := time.Hour
	for began := time.Now(); time.Since(began) < 50*time.Millisecond; {
		start := time.Now()
		for range batch {
			c.transfer(busy, size)
		}
		best = min(best, time.Since(start))
	}
	return best
}

// BenchmarkScale measures memory too, so it needs a process to itself: run it with -run '^$' -benchtime 1x.
func BenchmarkScale(b *testing.B) {
	c, lonely := newCrowd(b), loadCrowd(b, built.Copy(b, built.PlainLibrary(b)))
	busy, alone := c.warmUp(), lonely.warmUp()
	defer c.close(busy)
	defer lonely.close(alone)
	// The two take turns, since a machine's speed drifts by more than the effect.
	slowdown := func(size, batch int) float64 {
		defer c.settle(c.descriptors())
		ratios := make([]float64, 101)
		for i := range ratios {
			ratios[i] = c.quickest(busy, size, batch).Seconds() / lonely.quickest(alone, size, batch).Seconds()
		}
		slices.Sort(ratios)
		return ratios[len(ratios)/2]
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
		c.settle(descriptors)
	})
	b.ReportMetric(0, "ns/op")
	for _, warning := range warnings() {
		b.Log(warning.Text)
	}
}
