package command

// Run these with -benchtime 1x. Each figure is the median of five rounds, in which weft and a plain socket take turns.

import (
	"fmt"
	"testing"
	"time"

	"weft/internal/tool/bench"
	"weft/test/internal/harness"
)

const (
	rounds  = 5
	viaEth0 = "10.0.0.2:7470"
)

// reportSize returns weft's bandwidth at one of a report's sizes. The CPU time is that of both ranks.
func reportSize(b *testing.B, report bench.Report, nth int) (gigabytesPerSecond float64) {
	ours, theirs := report.Plugins[0].Sizes[nth], report.Baseline.Sizes[nth]
	b.ReportMetric(0, "ns/op")
	for name, result := range map[string]bench.SizeResult{"weft": ours, "socket": theirs} {
		b.ReportMetric(1000*result.Bandwidth.Median, name+"-MB/s")
		b.ReportMetric(result.CPU.Median, name+"-cpu-s/GB")
		b.ReportMetric(result.Latency.Median, name+"-us")
	}
	b.ReportMetric(ours.BandwidthRatio, "x-socket")
	return ours.Bandwidth.Median
}

func BenchmarkBetweenNamespaces(b *testing.B) {
	for _, mtu := range []string{"1500", "9000"} {
		b.Run("mtu="+mtu, func(b *testing.B) {
			alpha, beta := harness.TwoHosts(b, 1)
			alpha.Run("ip", "link", "set", "eth0", "mtu", mtu)
			beta.Run("ip", "link", "set", "eth0", "mtu", mtu)
			plan := bench.Plan{Sizes: []int{8, 128 << 10, 512 << 10, 4 << 20}, Rounds: rounds, BatchTime: 50 * time.Millisecond, IdleTime: time.Millisecond}
			env := []string{"LOCAL_WORLD_SIZE=2"} // the hosts share their cores
			report := railHosts{b, alpha, beta}.run(benchRun{Address: viaEth0, Plan: plan}, env, env)
			for nth, size := range plan.Sizes {
				b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) { reportSize(b, report, nth) })
			}
		})
	}
}

// BenchmarkLongLink streams NCCL's send and receive chunk at a round trip of 10 ms. The plain socket has one rail.
func BenchmarkLongLink(b *testing.B) {
	alpha, beta := harness.TwoHosts(b, 0)
	for rail := range 2 {
		alpha.JoinWithDelay(beta, fmt.Sprint("eth", rail), fmt.Sprintf("10.0.%d.1/24", rail), fmt.Sprintf("10.0.%d.2/24", rail), 10*time.Millisecond)
	}
	run := benchRun{
		Address: viaEth0,
		Options: bench.Options{Pause: 20 * time.Microsecond}, // ranks that spin would keep the cables from the cores
		Plan:    bench.Plan{Sizes: []int{128 << 10}, Rounds: rounds, BatchTime: 400 * time.Millisecond, IdleTime: time.Millisecond},
	}
	stream := func(b *testing.B, rails []string) float64 {
		env := append([]string{"LOCAL_WORLD_SIZE=2"}, rails...)
		return reportSize(b, railHosts{b, alpha, beta}.run(run, env, env), 0)
	}
	var one float64
	b.Run("rails=1", func(b *testing.B) { one = stream(b, onlyEth0) })
	b.Run("rails=2", func(b *testing.B) {
		if two := stream(b, bothRails); one > 0 {
			b.ReportMetric(two/one, "x-one-rail")
		}
	})
}
