package verbs

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func TestASwitchlessRingNeedsNoVariable(t *testing.T) {
	const size = 256 << 10
	ranks := newCluster(t, ring).start()
	for _, c := range connectAll(t, ranks) {
		// What a node sends on its management interface, the bridge's port receives.
		link, counter, route := managementName(c.from), "rx_bytes", "mgmt -> mgmt instead. Speed: TCP"
		switch c.to {
		case (c.from + 1) % nodes:
			link, counter, route = portName(c.from, 1), "tx_bytes", fmt.Sprintf("rxe%s -> rxe%s", portName(c.from, 1), portName(c.to, 0))
		case (c.from + nodes - 1) % nodes:
			link, counter, route = portName(c.from, 0), "tx_bytes", fmt.Sprintf("rxe%s -> rxe%s", portName(c.from, 0), portName(c.to, 1))
		}
		before := statistic(t, link, counter)
		harness.Transfer(t, c.send, c.recv, 8, size)
		assert.GreaterOrEqual(t, statistic(t, link, counter)-before, size, "from node%d to node%d on %s", c.from, c.to, link)

		said := ranks[c.from].Warnings(fmt.Sprint("-> node", c.to))
		if assert.Len(t, said, 1) {
			assert.Contains(t, said[0], "share no subnet")
			assert.Contains(t, said[0], "Using "+route)
		}
	}
}

// BenchmarkConnectAllPairs gives the median time in which four fresh ranks make their twelve connections.
func BenchmarkConnectAllPairs(b *testing.B) {
	for _, c := range []struct {
		name    string
		cabling cabling
	}{{"switched", switched}, {"ring", ring}} {
		b.Run(c.name, func(b *testing.B) {
			cluster := newCluster(b, c.cabling)
			var took []time.Duration
			for b.Loop() {
				ranks, began := cluster.start(), time.Now()
				connectAll(b, ranks)
				took = append(took, time.Since(began))
				for _, rank := range ranks {
					rank.Exit()
				}
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(took[len(took)/2].Milliseconds()), "ms")
		})
	}
}
