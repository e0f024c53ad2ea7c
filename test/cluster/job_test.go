package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/cluster/layout"
	"weft/test/internal/harness"
)

// patience is longer than all of weft's own limits.
const patience = 2 * time.Minute

// Every pair connects at once, on the devices that NCCL would pick and with no setting.
func TestAJobRunsOnTheRightNICsWithNoFalseAlarm(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *harness.Cluster) {
		startCrowd := prepareCrowd(t, c)
		ranks, devices := map[*layout.Host]*harness.Rank{}, map[*layout.Host]int{}
		for _, h := range c.Hosts {
			ranks[h] = harness.RankSpec{Name: h.Name, Host: c.Host(h), MayWarn: true}.Start(t)
			devices[h] = slices.Index(ranks[h].Devices, h.Chosen.Name)
			require.Contains(t, ranks[h].Devices, h.Chosen.Name)
			for _, n := range h.NICs {
				assert.False(t, n.Role == layout.Bridge && slices.Contains(ranks[h].Devices, n.Name), "%v is offered to NCCL", n)
			}
		}
		sends, recvs := map[layout.Pair]*harness.End{}, map[layout.Pair]*harness.End{}
		var setups []*harness.Step
		for _, pair := range c.Pairs() {
			recvs[pair] = ranks[pair.To].Listen(devices[pair.To])
			sends[pair] = ranks[pair.From].Dial(devices[pair.From], recvs[pair].Handle)
			setups = append(setups, sends[pair].Setup, recvs[pair].Setup)
		}
		finish(t, setups)
		startCrowd()
		for _, pair := range c.Pairs() {
			if busiest := transfer(t, sends[pair], recvs[pair]); !isUnbound(ranks[pair.From], pair.From.Chosen.Name) {
				checkCarrier(t, c.Cluster, pair, busiest)
			}
		}
		for _, h := range c.Hosts {
			checkWarnings(t, c.Cluster, h, ranks[h])
		}
	})
}

// isUnbound reports whether libfabric's rank has said that it cannot keep a NIC apart from the others on its subnet.
func isUnbound(rank *harness.Rank, nic string) bool {
	return harness.ChosenBackend() == harness.OFI && len(rank.Warnings(nic+" sends by ")) > 0
}

// finish polls at leisure, as many ranks share the cores.
func finish(t *testing.T, steps []*harness.Step) {
	t.Helper()
	harness.Await(t, patience, "the ranks", func() bool {
		harness.Poll(0, steps...)
		for _, s := range steps {
			require.NoError(t, s.Err)
		}
		time.Sleep(5 * time.Millisecond)
		return !slices.ContainsFunc(steps, func(s *harness.Step) bool { return !s.Done })
	})
}

// transfer moves a checked message of each kind, and returns which of the sender's NICs sent the most.
func transfer(t *testing.T, send, recv *harness.End) (busiest int) {
	t.Helper()
	before := send.SentBytes()
	var steps []*harness.Step
	for _, size := range []int{1000, 32 << 10, 256 << 10} {
		steps = append(steps, send.Message(size), recv.Message(size))
	}
	finish(t, steps)
	sent := send.SentBytes()
	for i := range sent {
		sent[i] -= before[i]
	}
	return slices.Index(sent, slices.Max(sent))
}

func checkCarrier(t *testing.T, c *layout.Cluster, pair layout.Pair, busiest int) {
	t.Helper()
	if carrier := pair.From.NICs[busiest]; c.Verdict(pair) == layout.Direct {
		assert.Equal(t, pair.From.Chosen.Name, carrier.Name, "the NIC that carried %v", pair)
	} else {
		plain := c.Socket(pair.From, c.Yardstick(pair)).There
		assert.GreaterOrEqual(t, carrier.Mbps, plain.Mbps(), "%v goes by %s, and a plain socket by %s", pair, carrier.Name, plain.Out.Name)
	}
}

func checkWarnings(t *testing.T, c *layout.Cluster, h *layout.Host, rank *harness.Rank) {
	t.Helper()
	rank.ListDevices() // any request fetches the log
	others := slices.DeleteFunc(rank.Warnings(), func(line string) bool { return isUnbound(rank, "") && strings.Contains(line, " sends by ") })
	for _, pair := range c.Pairs() {
		if pair.From == h {
			about := rank.Warnings("-> " + pair.To.Name)
			require.NoError(t, c.JudgeWarnings(pair, len(about)), "%q", about)
			others = slices.DeleteFunc(others, func(line string) bool { return slices.Contains(about, line) })
		}
	}
	assert.Empty(t, others, "false alarms at %s", h.Name)
}
