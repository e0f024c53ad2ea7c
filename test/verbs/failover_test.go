package verbs

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// startJob gives each rank one end of both cables. NCCL's default of seven
// retries never ends on Soft-RoCE, so only weft can notice a silent fault.
func startJob(t *testing.T, oneDevice bool) *harness.Job {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	t.Cleanup(func() { shell(t, clearRules+"; for end in 0a 0b 1a 1b; do ip link set rail$end up; done") })
	side := func(end string) harness.RankSpec {
		env := []string{"NCCL_WEFT_BACKEND=ib", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_HCA=rxe0" + end + ",rxe1" + end}
		if oneDevice {
			env = append(env, "NCCL_WEFT_RAILS=rxe0"+end+"+rxe1"+end)
		}
		return harness.RankSpec{Host: harness.ThisHost(t, "rail0"+end, "rail1"+end), Library: product("weft.so"), Env: env}
	}
	return harness.JobSpec{A: side("a"), B: side("b"), Largest: 64 << 10, PollEvery: 10 * time.Millisecond}.Start(t)
}

// From the second fault on, the routes to try include those between the rails, which lead nowhere.
func TestFailoverFaultsInARow(t *testing.T) { startJob(t, false).Survive(harness.LinkFaults) }

func TestFailoverWithinADeviceAndWithoutTheControlInterface(t *testing.T) {
	j := startJob(t, true)
	shell(t, `nft 'add table inet control; add chain inet control in { type filter hook input priority 0; }; add rule inet control in ip daddr 127.0.0.1 drop'`)
	harness.LinkDownAtB.Inject(j, 1)
	j.AwaitTraffic()
}

func TestFailbackToAMovedGID(t *testing.T) {
	j := startJob(t, false)
	gid := func() string {
		text, err := os.ReadFile("/sys/class/infiniband/rxe0b/ports/1/gids/1")
		require.NoError(t, err)
		return string(text)
	}
	before := gid()
	repair := harness.LinkDownAtB.Inject(j, 0)
	j.AwaitRail(1)
	j.AwaitWarning(j.B, "route rxe0b -> rxe0a", "Moving its connections to rxe1b -> rxe1a")

	const remove, restore = "ip address del 10.77.0.2/24 dev rail0b", "ip address add 10.77.0.2/24 dev rail0b"
	shell(t, remove)
	time.Sleep(500 * time.Millisecond) // the kernel frees the entry in the background
	change(t, "ip address add 10.99.0.2/32 dev rail0b; "+restore, "ip address flush dev rail0b scope global; sleep 1; "+restore)
	repair()
	j.AwaitRail(0)
	j.AwaitWarning(j.B, "route rxe0b -> rxe0a works again")
	assert.NotEqual(t, before, gid(), "the address was to move from index 1")
}
