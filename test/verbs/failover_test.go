package verbs

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/failover"
)

// noFailover is for tests of the error that a fault gives where it is final.
const noFailover = "NCCL_WEFT_FAILOVER=0"

// guest is the host of both ranks.
type guest struct{ t *testing.T }

func (guest) Command(command ...string) *exec.Cmd { return exec.Command(command[0], command[1:]...) }

func (g guest) Run(command ...string) string {
	g.t.Helper()
	output, err := g.Command(command...).CombinedOutput()
	require.NoError(g.t, err, "%s: %s", strings.Join(command, " "), output)
	return string(output)
}

// startJob gives each rank one end of both cables. NCCL's default of seven
// retries never ends on Soft-RoCE, so only weft can notice a silent fault.
func startJob(t *testing.T, oneDevice bool) *failover.Job {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	t.Cleanup(func() { shell(t, clearRules+"; for end in 0a 0b 1a 1b; do ip link set rail$end up; done") })
	side := func(end string) failover.Side {
		env := []string{"NCCL_WEFT_BACKEND=ib", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_HCA=rxe0" + end + ",rxe1" + end}
		if oneDevice {
			env = append(env, "NCCL_WEFT_RAILS=rxe0"+end+"+rxe1"+end)
		}
		return failover.Side{Host: guest{t}, Interfaces: []string{"rail0" + end, "rail1" + end}, Env: env}
	}
	return failover.Start(t, failover.Config{Library: product("weft.so"), A: side("a"), B: side("b"), Largest: 64 << 10, PollEvery: 10 * time.Millisecond})
}

// From the second fault on, the routes to try include those between the rails, which lead nowhere.
func TestFailoverFaultsInARow(t *testing.T) { startJob(t, false).Survive(failover.LinkFaults) }

func TestFailoverWithinADeviceAndWithoutTheControlInterface(t *testing.T) {
	j := startJob(t, true)
	shell(t, `nft 'add table inet control; add chain inet control in { type filter hook input priority 0; }; add rule inet control in ip daddr 127.0.0.1 drop'`)
	failover.LinkDownAtB.Strike(j, 1)
	j.AwaitTraffic()
}

func TestG11FailbackToAMovedGID(t *testing.T) {
	j := startJob(t, false)
	gid := func() string {
		text, err := os.ReadFile("/sys/class/infiniband/rxe0b/ports/1/gids/1")
		require.NoError(t, err)
		return string(text)
	}
	before := gid()
	repair := failover.LinkDownAtB.Strike(j, 0)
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

func TestF8ProtectionErrorIsFinalDespiteFailover(t *testing.T) {
	scene{double: "pair-fatal=rxe0b"}.play(t, func() {
		p := load(t)
		l := p.connect()
		receive, err := l.recv.Irecv(l.newMessage(8).destination)
		require.NoError(t, err)
		change(t, "ip address add 10.99.0.1/32 dev rail0b", "ip address del 10.99.0.1/32 dev rail0b")
		await(t, "the receive to fail", func() bool {
			_, err := receive.Test(nil)
			return err != nil
		})
		p.warnedOnce("could not place the peer's data")
	})
}
