package failover

import (
	"slices"
	"testing"
	"time"

	"weft/test/built"
)

// BenchmarkPause strikes each fault at a fresh job with a standby, once for each
// iteration: go test ./test/failover -run '^$' -bench Pause -benchtime 10x
func BenchmarkPause(b *testing.B) {
	// This one shows how much of a pause is the machine's.
	nothing := Fault{"no fault", func(j *Job, _ int) func() { j.Endure(100 * time.Millisecond); return func() {} }}
	for _, fault := range []Fault{nothing, LinkDownAtA, Loss, LossToB, DataReset} {
		b.Run(fault.Name, func(b *testing.B) {
			var pauses, returns []time.Duration
			for b.Loop() {
				c := TwoHosts(b, built.PlainLibrary(b), 2, noWorkers)
				c.Largest = 256 << 10
				j := Start(b, c)
				// The kernel holds back a link event that comes within a second of the last.
				j.Endure(time.Second)
				j.TakePause()
				repair := fault.Strike(j, 0)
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
