package cluster

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/test/cluster/layout"
	"weft/test/internal/harness"
)

const rounds = 3

// BenchmarkClusters streams between each cluster's measured pair, by turns through weft and a plain
// socket. It gives the medians. The cores are those of both ends, which poll and nap alike.
func BenchmarkClusters(b *testing.B) {
	var ratios []float64
	for _, plan := range plans() {
		b.Run(nameOf(plan), func(b *testing.B) {
			c := harness.BuildCluster(b, plan)
			prepareCrowd(b, c)()
			var weft, plain struct{ speeds, cores []float64 }
			var warnings []string
			for range rounds {
				socket, plugin := runStream(b, c, ""), runStream(b, c, harness.Library(b))
				plain.speeds, plain.cores = append(plain.speeds, socket.BytesPerSecond/1e6), append(plain.cores, socket.Cores)
				weft.speeds, weft.cores = append(weft.speeds, plugin.BytesPerSecond/1e6), append(weft.cores, plugin.Cores)
				if plan.JudgeWarnings(plan.Measured(), len(plugin.Warnings)) != nil {
					warnings = append(warnings, fmt.Sprintf("%s, and weft says %q", plan.Verdict(plan.Measured()), plugin.Warnings))
				}
			}
			ratio := harness.Median(weft.speeds) / harness.Median(plain.speeds)
			ratios = append(ratios, ratio)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ratio, "x-plain")
			b.ReportMetric(harness.Median(weft.speeds), "MB/s")
			b.ReportMetric(harness.Median(plain.speeds), "plain-MB/s")
			b.ReportMetric(harness.Median(weft.cores), "cores")
			b.ReportMetric(harness.Median(plain.cores), "plain-cores")
			require.Empty(b, warnings, "%v", plan)
		})
	}
	if len(ratios) > 0 {
		fmt.Printf("%d clusters: least %.2f, median %.2f x-plain\n", len(ratios), slices.Min(ratios), harness.Median(ratios))
	}
}

// runStream takes no library for a plain socket. The warnings are the sender's.
func runStream(b *testing.B, c *harness.Cluster, library string) outcome {
	pair := c.Measured()
	o := order{Library: library, Size: c.MessageSize, Address: c.Yardstick(pair).Address.Addr()}
	o.Warm, o.Span = 500*time.Millisecond+10*c.RoundTrip, 1500*time.Millisecond+10*c.RoundTrip
	if c.Crowd > 0 || c.Loss > 0 {
		o.Warm, o.Span = o.Warm+2*c.Queue, o.Span+2*time.Second+4*c.Queue
	}
	start := func(h *layout.Host) *harness.Process {
		env := append(os.Environ(), "NCCL_DEBUG=WARN", harness.ChosenBackend().Setting())
		p := harness.StartProcess(b, h.Name, harness.Timeout, child.Spec{Role: streamRole, Wrapper: c.Host(h).Enter(), Env: env})
		o.Device = h.Chosen.Name
		require.NoError(b, child.Send(p.Link, o))
		return p
	}
	receiver := start(pair.To)
	defer receiver.Kill()
	o.Meeting = hear[*meeting](b, c, receiver)
	sender := start(pair.From)
	defer sender.Kill()
	received := hear[outcome](b, c, receiver)
	require.NoError(b, child.Send(sender.Link, struct{}{}))
	sent := hear[outcome](b, c, sender)
	return outcome{BytesPerSecond: received.BytesPerSecond, Cores: sent.Cores + received.Cores, Warnings: sent.Warnings}
}

func hear[M any](b *testing.B, c *harness.Cluster, from *harness.Process) M {
	message, err := child.Receive[M](b.Context(), from.Link, patience)
	if err != nil {
		from.Signal(unix.SIGKILL)
		b.Fatalf("%v, %v: %s\n%v", err, from.Wait(), from.TakeOutput(), c.Cluster)
	}
	return message
}
