package verbs

// Soft-RoCE works only in the guest's first network namespace. So each rank has a
// namespace with a twin of each of its RDMA interfaces: the same name, address and
// cabling. The twins give the facts and carry TCP, and the originals carry only RDMA.

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

const (
	nodes, portsPerNode = 4, 2
	// crowdedTimeout is for ranks that share one emulated core, which itself may get little of a real one.
	crowdedTimeout = 2 * time.Minute
)

// cabling gives the subnet of a node's port. Ports on one subnet are joined.
type cabling func(node, port int) (subnet int)

var (
	// On a ring, port 1 of each node leads to port 0 of the next.
	ring     cabling = func(node, port int) int { return (node + port) % nodes }
	switched cabling = func(_, port int) int { return port }
)

// cluster is four nodes with two RDMA ports each, and a management network.
type cluster struct {
	t    testing.TB
	root string // has a folder for each node, with its RDMA devices
}

func portName(node, port int) string { return fmt.Sprintf("n%dp%d", node, port) }

func managementName(node int) string { return fmt.Sprintf("n%dmgmt", node) }

func newCluster(t testing.TB, subnetOf cabling) cluster {
	c := cluster{t, t.TempDir()}
	var here, queues, devices, undo strings.Builder
	there := make([]strings.Builder, nodes)
	for _, bridge := range []string{"mgmt", "wire0", "wire1", "wire2", "wire3", "twin0", "twin1", "twin2", "twin3"} {
		fmt.Fprintf(&here, "link add %s group 7 up type bridge\n", bridge)
	}
	for node := range nodes {
		plug := func(outer, inner, bridge, address string) {
			fmt.Fprintf(&here, "link add %s group 7 master %s up type veth peer name %s netns node%d\n", outer, bridge, inner, node)
			fmt.Fprintf(&there[node], "address add %[1]s dev %[2]s\nlink set %[2]s up\n", address, inner)
		}
		fmt.Fprintf(&here, "netns add node%d\n", node)
		fmt.Fprintf(&undo, "netns del node%d\n", node)
		plug(managementName(node), "mgmt", "mgmt", fmt.Sprintf("192.168.9.%d/24", 1+node))
		fmt.Fprint(&there[node], "link set lo up\nroute add default via 192.168.9.254\n")
		folder := filepath.Join(c.root, strconv.Itoa(node))
		require.NoError(t, os.Mkdir(folder, 0o755))
		for port := range portsPerNode {
			name, subnet := portName(node, port), subnetOf(node, port)
			address := fmt.Sprintf("10.66.%d.%d/24", subnet, 1+node)
			plug(name+"twin", name, fmt.Sprint("twin", subnet), address)
			fmt.Fprintf(&here, "link add %[1]swire group 7 mtu 4200 master wire%[2]d up type veth peer name %[1]s mtu 4200\n", name, subnet)
			fmt.Fprintf(&here, "address add %[1]s dev %[2]s\nlink set %[2]s up\n", address, name)
			fmt.Fprintf(&queues, "qdisc add dev %s root pfifo limit 10000\n", name)
			fmt.Fprintf(&devices, "link add rxe%[1]s type rxe netdev %[1]s\n", name)
			require.NoError(t, os.Symlink("/sys/devices/virtual/infiniband/rxe"+name, filepath.Join(folder, "rxe"+name)))
		}
	}
	batch := func(command string, lines *strings.Builder) string {
		return command + " -b - <<END\n" + lines.String() + "END\n"
	}
	script := "modprobe bridge\n" + batch("ip", &here) + batch("tc", &queues) + batch("rdma", &devices)
	for node := range nodes {
		script += batch(fmt.Sprint("ip -n node", node), &there[node])
	}
	// A device goes in the background, some time after its interface.
	change(t, script, "ip link del group 7\n"+batch("ip", &undo)+"while ls /sys/class/infiniband | grep -q rxen; do sleep 0.1; done")
	return c
}

// enter is a command that runs its further arguments on a node, where they see only its own devices.
func (c cluster) enter(node int) []string {
	script := fmt.Sprintf(`echo node%[1]d >/proc/sys/kernel/hostname; mount --bind %[2]s/%[1]d /sys/class/infiniband; exec "$@"`, node, c.root)
	return []string{"nsenter", fmt.Sprint("--net=/run/netns/node", node), "unshare", "--uts", "--mount", "sh", "-ec", script, "sh"}
}

// start gives the ranks no variable.
func (c cluster) start() (ranks []*harness.Rank) {
	for node := range nodes {
		ranks = append(ranks, harness.RankSpec{
			Name: fmt.Sprint("node", node), Host: harness.ThisHost(c.t), Library: product("weft.so"), Timeout: crowdedTimeout, MayWarn: true,
			Wrapper: c.enter(node),
		}.Spawn(c.t))
	}
	for _, rank := range ranks {
		rank.Init()
	}
	return ranks
}

// connection leads from one node to another.
type connection struct {
	from, to   int
	send, recv *harness.End
}

// connectAll joins every pair both ways at once. Like NCCL, it takes the same device at both ends.
func connectAll(t testing.TB, ranks []*harness.Rank) (all []connection) {
	var steps []*harness.Step
	for from, sender := range ranks {
		for to, receiver := range ranks {
			if device := (from + to) / 2 % portsPerNode; from != to {
				recv := receiver.Listen(device)
				send := sender.Dial(device, recv.Handle)
				all, steps = append(all, connection{from, to, send, recv}), append(steps, send.Setup, recv.Setup)
			}
		}
	}
	harness.Succeed(t, steps...)
	return all
}

// statistic reads a counter of an interface in the guest's first namespace.
func statistic(t testing.TB, link, counter string) int {
	text, err := os.ReadFile("/sys/class/net/" + link + "/statistics/" + counter)
	require.NoError(t, err)
	count, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return count
}
