package faults

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestDevicesFollowTheInterfaceFilter(t *testing.T) {
	t.Parallel()
	node := harness.NewHost(t, "node")
	rack := node.Neighbour("rack")
	node.Join(rack, "docker0", "172.17.0.1/16", "")
	node.Join(rack, "eth0", "10.1.0.5/24", "")
	node.Join(rack, "eth1", "10.0.0.5/24", "")
	node.Join(rack, "eth10", "10.10.0.5/24", "")
	node.Join(rack, "eth3", "", "")

	const all = "eth0 eth1 eth10"
	for _, c := range []struct{ name, filter, devices, warning string }{
		{"empty", "", all, ""},
		{"one character", "d", all, ""},
		{"prefix", "eth1", "eth1 eth10", ""},
		{"exact", "=eth1", "eth1", ""},
		{"exclusion", "^lo,docker", all, ""},
		{"kernel order", "eth1,eth0", all, ""},
		{"second caret", "^lo,^docker", all, "=^lo,docker"},
		{"loopback let in", "^docker0", "lo " + all, "loopback"},
		{"quotes", `"eth0"`, "eth0", "Write NCCL_SOCKET_IFNAME=eth0"},
		{"carriage return", "eth0\r", "eth0", `"eth0\r"`},
		{"space", "eth0 ", "eth0", `"eth0 "`},
		{"star", "eth*", all, "Write NCCL_SOCKET_IFNAME=eth"},
		{"auto", "auto", all, "Unset NCCL_SOCKET_IFNAME"},
		{"address", "10.0.0.5", "", "10.0.0.5 is on eth1"},
		{"absent", "eth2", "", `no interface "eth2". Candidates: lo (127.0.0.1), docker0`},
		{"no address", "eth3", "", "eth3 has no IP address"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := startOn(t, node, "NCCL_SOCKET_IFNAME="+c.filter)
			assert.Equal(t, c.devices, strings.Join(r.Devices, " "))
			if c.warning != "" {
				r.WarnedOnce(c.warning)
			}
		})
	}
}

func TestEachDeviceUsesItsOwnInterface(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 2)
	sender, receiver := startOn(t, alpha, withWorkers), startOn(t, beta, withWorkers)
	// eth0 still carries the control channel, whose packets are short.
	beta.Drop(`iifname "eth0" meta length > 1200`)

	recv := receiver.Listen(1)
	require.NoError(t, tryExchange(t, sender.Dial(1, recv.Handle), recv))
}

func TestHandleMadeOnLoopbackOfAnotherHostIsRefused(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	sender, receiver := startOn(t, alpha), startOn(t, beta, "NCCL_SOCKET_IFNAME=^docker0")
	receiver.WarnedOnce("loopback")

	harness.FailWithin(t, promptly, nccl.InvalidUsage, sender.Dial(0, receiver.Listen(0).Handle).Setup)
	sender.WarnedOnce("loopback", "beta", "NCCL_SOCKET_IFNAME")
}

func TestIPv6OnLoopback(t *testing.T) {
	t.Parallel()
	node := harness.NewHost(t, "node")
	env := []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_SOCKET_FAMILY=AF_INET6", withWorkers}
	_, recv := exchange(t, startOn(t, node, env...), startOn(t, node, env...))
	listeners := recv.Usage().Listeners
	require.NotEmpty(t, listeners)
	for _, listener := range listeners {
		assert.Equal(t, "::1", listener.Addr().String())
	}
}

func TestIPv6BetweenHosts(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]string{"routable": "fd00::", "link-local": "fe80::"} {
		t.Run(name, func(t *testing.T) {
			// A link-local address is scoped by interface number, so let the hosts' numbers differ.
			alpha := harness.NewHost(t, "alpha")
			alpha.Join(alpha.Neighbour("rack"), "idle0", "", "")
			beta := alpha.Neighbour("beta")
			alpha.Join(beta, "eth0", network+"1/64", network+"2/64")
			a, b := startOn(t, alpha, withWorkers), startOn(t, beta, withWorkers)
			exchange(t, a, b)
			exchange(t, b, a)
		})
	}
}

func TestPeerBehindAGateway(t *testing.T) {
	t.Parallel()
	router := harness.NewHost(t, "router")
	router.Sysctl("net/ipv4/ip_forward", 1)
	var ranks []*harness.Rank
	for i, name := range []string{"alpha", "beta"} {
		host, gateway := router.Neighbour(name), fmt.Sprintf("10.0.%d.254", i)
		host.Join(router, fmt.Sprint("eth", i), fmt.Sprintf("10.0.%d.1/24", i), gateway+"/24")
		host.Run("ip", "route", "add", "default", "via", gateway)
		ranks = append(ranks, startOn(t, host, withWorkers))
	}
	exchange(t, ranks[0], ranks[1])
	exchange(t, ranks[1], ranks[0])
}

func TestOnlyANameLetsInAHostLocalInterface(t *testing.T) {
	t.Parallel()
	node := harness.NewHost(t, "node")
	rack, container := node.Neighbour("rack"), node.Neighbour("container")
	node.Join(rack, "eth0", "169.254.0.5/16", "")
	node.Join(rack, "eth1", "10.1.0.5/24", "")
	bridge := func(name, address string, far *harness.Host, port string) {
		node.Run("ip", "link", "add", "name", name, "up", "type", "bridge")
		node.Run("ip", "address", "add", address, "dev", name)
		node.Join(far, port, "", "")
		node.Run("ip", "link", "set", port, "master", name)
		harness.Await(t, promptly, name+" to come up", func() bool { return strings.Contains(node.Run("ip", "link", "show", name), "state UP") })
	}
	bridge("br0", "10.2.0.5/24", rack, "eth2")
	bridge("br1", "172.18.0.1/16", container, "veth1")

	for filter, devices := range map[string]string{"": "eth1 br0 eth0", "^lo": "eth1 br0 eth0", "br": "br0 br1"} {
		assert.Equal(t, devices, strings.Join(startOn(t, node, "NCCL_SOCKET_IFNAME="+filter).Devices, " "), filter)
	}
}

func TestANICJoinsWhenItIsReady(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after string }{
		"down at start":       {"ip link set eth1 down", "ip link set eth1 up"},
		"no address at start": {"ip address flush dev eth1", "ip address add 10.0.1.1/24 dev eth1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alpha, beta := harness.TwoHosts(t, 2)
			alpha.Run("sh", "-c", c.before)
			job := harness.JobSpec{A: harness.RankSpec{Host: alpha}, B: harness.RankSpec{Host: beta}}.Start(t)
			assert.Equal(t, []string{"eth0"}, job.A.Devices)
			alpha.Run("sh", "-c", c.after)
			// eth0 keeps the control channel, whose packets are short.
			job.A.DropOnRail(0, "meta length > 1200")
			job.B.DropOnRail(0, "meta length > 1200")
			job.AwaitRail(1)
			job.AwaitTraffic()
		})
	}
}

func TestARailFollowsItsAddress(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 2)
	job := harness.JobSpec{A: harness.RankSpec{Host: alpha}, B: harness.RankSpec{Host: beta}}.Start(t)
	// The standby keeps the control channel, but is of no use for data.
	job.A.DropOnRail(1, "meta length > 1200")
	job.B.DropOnRail(1, "meta length > 1200")
	alpha.Run("sh", "-c", "ip address flush dev eth0; ip address add 10.0.0.7/24 dev eth0")
	job.AwaitRail(0)
	job.AwaitTraffic()
}
