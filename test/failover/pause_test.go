package failover

import (
	"slices"
	"testing"
	"time"

	"weft/test/internal/harness"
)

// BenchmarkPause injects each fault into a fresh job with a standby, once for each
// iteration: go test ./test/failover -run '^$' -bench Pause -benchtime 10x
func BenchmarkPause(b *testing.B) {
	// This one shows how much of a pause is the machine's.
	nothing := harness.LinkFault{Name: "no fault", Inject: func(j *harness.Job, _ int) func() { j.RunFor(100 * time.Millisecond); return func() {} }}
	for _, fault := range []harness.LinkFault{nothing, harness.LinkDownAtA, harness.LossBothWays, harness.LossToB, harness.DataReset} {
		b.Run(fault.Name, func(b *testing.B) {
			var pauses, returns []time.Duration
			for b.Loop() {
				c := twoHosts(b, harness.PlainLibrary(b), 2)
				c.Largest = 256 << 10
				j := c.Start(b)
				// The kernel holds back a link event that comes within a second of the last.
				j.RunFor(time.Second)
				j.TakePause()
				repair := fault.Inject(j, 0)
				j.AwaitTraffic()
				pauses = append(pauses, j.TakePause())
				repair()
				returns = append(returns, j.AwaitRail(0))
				j.A.Kill()
				j.B.Kill()
			}
			b.ReportMetric(0, "ns/op")
			report(b, "pause", pauses)
			report(b, "return", returns)
		})
	}
}

func report(b *testing.B, name string, spans []time.Duration) {
	slices.Sort(spans)
	b.ReportMetric(spans[len(spans)/2].Seconds()*1000, name+"-median-ms")
	b.ReportMetric(spans[len(spans)-1].Seconds()*1000, name+"-worst-ms")
}
