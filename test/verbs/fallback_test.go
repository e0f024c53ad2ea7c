package verbs

import (
	"testing"
	"time"

	"weft/test/internal/inprocess"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const dropRoCE = `nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; }; add rule inet loss in udp dport 4791 drop'`

var groupSizes = []int{8, 100_000, 3000, 40_000}

func TestTooLittleLockedMemoryMeansTCP(t *testing.T) {
	withLockLimit("8388608").run(t, func() {
		p := load(t)
		p.WarnedOnce("has RDMA hardware but uses TCP", "may lock only 8 MiB", "--ulimit memlock=-1")
		assert.Equal(t, []string{"lo"}, p.Names())
	})
}

// usesRDMA sends a group, and reports whether it crossed the cable.
func usesRDMA(t *testing.T, l inprocess.Link) bool {
	t.Helper()
	before := statistic(t, "rail0a", "tx_bytes")
	l.PostGroup(groupSizes...).Deliver()
	return statistic(t, "rail0a", "tx_bytes")-before >= groupSizes[1]
}

func TestRDMAFailsOverToTCPAndComesBack(t *testing.T) {
	// With this limit, to wait out a silence is to hang.
	process{env: []string{"NCCL_IB_HCA=rxe0a", "NCCL_PROTO=^LL", "NCCL_WEFT_OUTAGE_TIMEOUT=600", "NCCL_IB_TIMEOUT=15"}}.run(t, func() {
		p := load(t)
		receiver := loadNode(t, "NCCL_IB_HCA=rxe0b")
		// This one's NIC keeps trying, so it meets only silence.
		silent := loadNode(t, "NCCL_IB_HCA=rxe0a", "NCCL_IB_TIMEOUT=0", "NCCL_WEFT_OUTAGE_TIMEOUT=6")
		p.ExpectsWarnings, receiver.ExpectsWarnings, silent.ExpectsWarnings = true, true, true
		survive := func(fault func() (repair func()), links ...inprocess.Link) (pause time.Duration) {
			var groups []inprocess.Group
			for _, l := range links {
				inprocess.Await(t, "RDMA", func() bool { return usesRDMA(t, l) })
				groups = append(groups, l.PostGroup(groupSizes...)) // its grants are for RDMA
			}
			began, repair := time.Now(), fault()
			for _, g := range groups {
				g.Deliver()
				require.False(t, usesRDMA(t, g.Link))
			}
			pause = time.Since(began)
			repair()
			for _, l := range links {
				inprocess.Await(t, "RDMA to come back", func() bool { return usesRDMA(t, l) })
			}
			return pause
		}
		const moved = "Moving its connections to lo -> lo, nothing lost. Speed: TCP"
		l := p.LinkTo(receiver)
		survive(func() func() {
			const up = `ip link set rail0b up; for end in a b; do until grep -q ACTIVE /sys/class/infiniband/rxe0$end/ports/1/state; do sleep 0.1; done; done`
			change(t, "ip link set rail0b down", up)
			p.WarnedOnce("rxe0a:1: the port went DOWN", "rail0a")
			p.WarnedOnce("rxe0b:1: the port went DOWN", "rail0b")
			return func() { shell(t, up) }
		}, l)
		p.WarnedOnce("link is down", moved)
		p.WarnedOnce("route rxe0a -> rxe0b works again")

		pause := survive(func() func() {
			change(t, dropRoCE, clearRules)
			return func() { shell(t, clearRules) }
		}, l, silent.LinkTo(receiver))
		p.WarnedOnce("nothing came back", moved)
		assert.GreaterOrEqual(t, pause, 3*time.Second, "a silent route gets half of the outage limit")
	})
}
