package command

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func withWorkers(env []string, workers int) []string {
	return slices.Concat(env, []string{fmt.Sprintf("NCCL_WEFT_WORKERS=%d", workers)})
}

// shareOfEth1 moves verified data, and returns the sender's device and the part of its bytes that took eth1.
func (h railHosts) shareOfEth1(senderEnv, receiverEnv []string, workers int) (device string, share float64) {
	before0, before1 := h.sent("eth0"), h.sent("eth1")
	result := h.bench(withWorkers(senderEnv, workers), withWorkers(receiverEnv, workers), time.Millisecond)
	eth0, eth1 := h.sent("eth0")-before0, h.sent("eth1")-before1
	return result.Device, eth1 / (eth0 + eth1)
}

// The rates are far below what the CPU can copy, so only they decide the shares.
func TestSlowRailTakesLess(t *testing.T) {
	h := newRailHosts(t)
	h.shape("eth0", "100mbit")
	h.shape("eth1", "600mbit")
	for _, workers := range []int{0, 2} {
		device, share := h.shareOfEth1(bothRails, bothRails, workers)
		assert.Equal(t, "eth0+eth1", device)
		assert.InDelta(t, 0.75, share, 0.2, "with %d workers", workers)
	}
}

func TestEndsMayDifferInRails(t *testing.T) {
	h := newRailHosts(t)
	// Data flows both ways, so each run has one rail sending to two, and two to one.
	device, _ := h.shareOfEth1(bothRails, onlyEth0, 0)
	assert.Equal(t, "eth0+eth1", device)
	device, share := h.shareOfEth1(onlyEth0, bothRails, 2)
	assert.Equal(t, "eth0", device)
	assert.Less(t, share, 0.01)
}

func TestUnknownRailIsNamed(t *testing.T) {
	h := newRailHosts(t)
	env := []string{"NCCL_SOCKET_IFNAME=eth", "NCCL_WEFT_RAILS=eth0+eth2"}
	output, err := commandOn(h.sender, env, harness.Command(t), "check", harness.PlainLibrary(t), "--run", "^table$").CombinedOutput()
	assert.Contains(t, string(output), `NCCL_WEFT_RAILS: "eth2" is not among the NICs in use, which are eth0, eth1`)
	assert.Error(t, err)
}

// BenchmarkUnequalRails streams over each rail alone and over both. Run it with -benchtime 1x.
func BenchmarkUnequalRails(b *testing.B) {
	for _, rates := range [][2]string{{"400mbit", "100mbit"}, {"100mbit", "400mbit"}} {
		for _, workers := range []int{0, 2} {
			b.Run(fmt.Sprintf("%s+%s/workers=%d", rates[0], rates[1], workers), func(b *testing.B) {
				h := newRailHosts(b)
				h.shape("eth0", rates[0])
				h.shape("eth1", rates[1])
				stream := func(env []string) float64 {
					env = withWorkers(env, workers)
					return 8000 * h.bench(env, env, time.Second).Sizes[0].Bandwidth.Median
				}
				eth0, eth1, together := stream(onlyEth0), stream(onlyEth1), stream(bothRails)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(eth0, "eth0-Mbit/s")
				b.ReportMetric(eth1, "eth1-Mbit/s")
				b.ReportMetric(together, "together-Mbit/s")
				b.ReportMetric(together/(eth0+eth1), "x-their-sum")
			})
		}
	}
}
