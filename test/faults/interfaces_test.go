package faults

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/netns"
)

// twoHosts makes alpha and beta, joined by eth0.
func twoHosts(t *testing.T) (alpha, beta *netns.Host) {
	t.Helper()
	alpha = netns.New(t, "alpha")
	beta = alpha.Neighbour("beta")
	alpha.Join(beta, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	return alpha, beta
}

func TestDevicesFollowTheInterfaceFilter(t *testing.T) {
	node := netns.New(t, "node")
	rack := node.Neighbour("rack")
	node.Join(rack, "docker0", "172.17.0.1/16", "")
	node.Join(rack, "eth0", "10.1.0.5/24", "")
	node.Join(rack, "eth1", "10.0.0.5/24", "")
	node.Join(rack, "eth10", "10.10.0.5/24", "")
	node.Join(rack, "eth3", "", "")

	const all = "eth0 eth1 eth10"
	for _, c := range []struct{ name, filter, devices, warning string }{
		{"S1 empty", "", all, ""},
		{"S1 one character", "d", all, ""},
		{"S2 prefix", "eth1", "eth1 eth10", ""},
		{"S2 exact", "=eth1", "eth1", ""},
		{"S3 exclusion", "^lo,docker", all, ""},
		{"S3 kernel order", "eth1,eth0", all, ""},
		{"S4 second caret", "^lo,^docker", all, `"^lo,docker"`},
		{"S5 loopback let in", "^docker0", "lo " + all, "loopback"},
		{"S6 quotes", `"eth0"`, "eth0", `write NCCL_SOCKET_IFNAME="eth0"`},
		{"S6 carriage return", "eth0\r", "eth0", `"eth0\r"`},
		{"S6 space", "eth0 ", "eth0", `"eth0 "`},
		{"S6 star", "eth*", all, `write NCCL_SOCKET_IFNAME="eth"`},
		{"S6 auto", "auto", all, "unset it"},
		{"S7 address", "10.0.0.5", "", "10.0.0.5 is on eth1"},
		{"S8 absent", "eth2", "", `no interface "eth2". Candidates: lo (127.0.0.1), docker0`},
		{"S8 no address", "eth3", "", "eth3 has no IP address"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := startOn(t, node, "NCCL_SOCKET_IFNAME="+c.filter)
			assert.Equal(t, c.devices, strings.Join(r.devices, " "))
			if c.warning != "" {
				r.warnedOnce(c.warning)
			}
		})
	}
}

func TestEachDeviceUsesItsOwnInterface(t *testing.T) {
	alpha, beta := twoHosts(t)
	alpha.Join(beta, "eth1", "10.0.1.1/24", "10.0.1.2/24")
	sender, receiver := startOn(t, alpha, withWorkers), startOn(t, beta, withWorkers)
	// eth0 still carries the control channel, whose packets are short.
	beta.Drop(`iifname "eth0" meta length > 1200`)

	recv := receiver.listen(1)
	require.NoError(t, tryExchange(t, sender.dial(1, recv.handle), recv))
}

func TestS5HandleMadeOnLoopbackOfAnotherHost(t *testing.T) {
	alpha, beta := twoHosts(t)
	sender, receiver := startOn(t, alpha), startOn(t, beta, "NCCL_SOCKET_IFNAME=^docker0")
	receiver.warnedOnce("loopback")

	failWithin(t, promptly, nccl.InvalidUsage, sender.dial(0, receiver.listen(0).handle).complete)
	sender.warnedOnce("loopback", "beta", "NCCL_SOCKET_IFNAME")
}

func TestIPv6OnLoopback(t *testing.T) {
	node := netns.New(t, "node")
	env := []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_SOCKET_FAMILY=AF_INET6", withWorkers}
	_, recv := exchange(t, startOn(t, node, env...), startOn(t, node, env...))
	listeners := recv.usage().Listeners
	require.NotEmpty(t, listeners)
	for _, listener := range listeners {
		assert.Equal(t, "::1", listener.Addr().String())
	}
}

func TestIPv6BetweenHosts(t *testing.T) {
	for name, network := range map[string]string{"routable": "fd00::", "link-local": "fe80::"} {
		t.Run(name, func(t *testing.T) {
			// A link-local address is scoped by interface number, so let the hosts' numbers differ.
			alpha := netns.New(t, "alpha")
			alpha.Join(alpha.Neighbour("rack"), "idle0", "", "")
			beta := alpha.Neighbour("beta")
			alpha.Join(beta, "eth0", network+"1/64", network+"2/64")
			exchange(t, startOn(t, alpha, withWorkers), startOn(t, beta, withWorkers))
		})
	}
}
