package faults

// The control channel on hosts as people have them. Most of these tests wait, so they run side by side.

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// startWary starts a rank that may warn of its data's routes, but not of the control channel.
func startWary(t *testing.T, on *harness.Host, env ...string) *harness.Rank {
	t.Helper()
	r := harness.RankSpec{Name: on.Name, Host: on, Env: env, MayWarn: true}.Start(t)
	t.Cleanup(func() { assert.Empty(t, r.Warnings("on the control channel")) })
	return r
}

// controlPort is the one that a host's first rank takes under withPorts.
const controlPort, withPorts = "20000", "NCCL_WEFT_PORT_RANGE=20000-20009"

// controlLinks returns the two ends of each control connection, such as "10.0.0.1 10.0.0.2".
func controlLinks(host *harness.Host) (links []string) {
	for line := range strings.Lines(host.Run("ss", "-Htn", "state", "established", "( sport = "+controlPort+" or dport = "+controlPort+" )")) {
		ends := strings.Fields(line)[2:4]
		for i, end := range ends {
			ends[i] = end[:strings.LastIndex(end, ":")]
		}
		links = append(links, strings.Join(ends, " "))
	}
	return links
}

// awaitLinksApart waits for two control connections that share no address, and that stay.
func awaitLinksApart(t *testing.T, host *harness.Host, calm time.Duration) {
	t.Helper()
	var last string
	var since time.Time
	harness.Await(t, harness.Timeout, "two control connections by different NICs", func() bool {
		time.Sleep(settling / 4)
		if now := host.Run("sh", "-c", "ss -Htn state established | awk '{print $3, $4}' | grep :"+controlPort+" | sort"); now != last {
			last, since = now, time.Now()
		}
		addresses := strings.Fields(strings.Join(controlLinks(host), " "))
		slices.Sort(addresses)
		return len(addresses) == 4 && len(slices.Compact(addresses)) == 4 && time.Since(since) >= calm
	})
}

// closeIsHeard requires that a comm's end reaches the receiver, which it does only by the control channel.
func closeIsHeard(t *testing.T, send, recv *harness.End) {
	t.Helper()
	waiting := recv.Message(small)
	harness.StaysPending(t, 0, waiting)
	send.Close()
	harness.FailWithin(t, harness.Timeout, nccl.RemoteError, waiting)
}

func TestAnAddressThatBothHostsHaveIsNotDialed(t *testing.T) {
	t.Parallel()
	alpha := harness.NewHost(t, "alpha")
	beta := alpha.Neighbour("beta")
	for _, host := range []*harness.Host{alpha, beta} {
		host.Join(host.Neighbour("container"), "docker0", "172.17.0.1/16", "")
	}
	alpha.Join(beta, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	toItself := alpha.Count("ip daddr 172.17.0.1 tcp dport " + controlPort)

	const both, onlyDocker = "NCCL_SOCKET_IFNAME=docker0,eth0", "NCCL_SOCKET_IFNAME=docker0"
	sender := startWary(t, alpha, both, withPorts)
	exchange(t, sender, startWary(t, beta, both, withPorts))
	assert.Zero(t, toItself())

	sender.TakeWarnings()
	harness.FailWithin(t, promptly, nccl.InvalidUsage, sender.Dial(0, startWary(t, beta, onlyDocker).Listen(0).Handle).Setup)
	sender.WarnedOnce("beta listens on 172.17.0.1", "alpha's own address, on docker0", "NCCL_SOCKET_IFNAME")
}

func TestEveryPairConnectsWithoutASwitch(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name            string
		hosts, reach    int // each host has a cable to those up to reach places away
		cable, switched string
	}{
		{"mesh", 4, 3, "10.%d.0.%d/24", ""},
		{"ring with management last", 4, 1, "10.%d.0.%d/24", "192.168.0.%d/24"},
		{"IPv6 ring with management last", 4, 1, "fd%02d::%d/64", "fdff::%d/64"},
		{"link-local triangle", 3, 1, "fe80::%d:%d/64", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			hosts := []*harness.Host{harness.NewHost(t, "host0")}
			for i := 1; i < c.hosts; i++ {
				hosts = append(hosts, hosts[0].Neighbour(fmt.Sprint("host", i)))
			}
			for i, host := range hosts {
				for j := i + 1; j < c.hosts; j++ {
					if net := 10*i + j; j-i <= c.reach || j-i == c.hosts-1 {
						host.Join(hosts[j], fmt.Sprint("cable", net), fmt.Sprintf(c.cable, net, 1), fmt.Sprintf(c.cable, net, 2))
					}
				}
			}
			if c.switched != "" {
				management := hosts[0].NewSwitch()
				for i, host := range hosts {
					management.Plug(host, "eth0", fmt.Sprintf(c.switched, i+1))
				}
			}
			var ranks []*harness.Rank
			for _, host := range hosts {
				ranks = append(ranks, startWary(t, host))
			}
			for i, sender := range ranks {
				for _, receiver := range slices.Delete(slices.Clone(ranks), i, i+1) {
					send, recv := harness.Connect(t, sender, receiver)
					harness.Transfer(t, send, recv, small)
				}
			}
		})
	}
}

func TestAHostWithManyInterfacesListensOnThoseAllowed(t *testing.T) {
	t.Parallel()
	beta := harness.NewHost(t, "beta")
	alpha, rack := beta.Neighbour("alpha"), beta.Neighbour("rack")
	const idle = 10
	for i := range idle {
		beta.Join(rack, fmt.Sprint("eth", i), fmt.Sprintf("10.1.%d.2/24", i), "")
	}
	beta.Join(rack, "storage", "10.2.0.2/24", "")
	beta.Join(alpha, "eth10", "10.0.0.2/24", "10.0.0.1/24")

	recv := startWary(t, beta, "NCCL_SOCKET_IFNAME=eth").Listen(idle)
	listeners := recv.Usage().Listeners
	assert.Len(t, listeners, idle+1)
	for _, listener := range listeners {
		assert.Equal(t, listeners[0].Port(), listener.Port())
		assert.NotContains(t, []string{"10.2.0.2", "0.0.0.0", "::"}, listener.Addr().String())
	}
	require.NoError(t, tryExchange(t, startWary(t, alpha).Dial(0, recv.Handle), recv))
}

func TestAnUnreachedControlPortBlamesNoFirewall(t *testing.T) {
	t.Parallel()
	for address, cause := range map[string]string{"10.0.0.2/24": "check the cabling", "10.9.0.2/24": "no route"} {
		alpha := harness.NewHost(t, "alpha")
		beta, rack := alpha.Neighbour("beta"), alpha.Neighbour("rack")
		alpha.Join(rack, "eth0", "10.0.0.1/24", "")
		beta.Join(rack, "eth1", address, "")
		sender := startOn(t, alpha, "NCCL_WEFT_CONNECT_TIMEOUT=500ms")
		harness.FailWithin(t, harness.Timeout, nccl.RemoteError, sender.Dial(0, startOn(t, beta).Listen(0).Handle).Setup)
		assert.NotContains(t, sender.WarnedOnce(cause, "NCCL_SOCKET_IFNAME"), "firewall")
	}
}

func TestControlConnectionsUseDifferentNICs(t *testing.T) {
	t.Parallel()
	onOneSwitch := func(format string) func(alpha, beta *harness.Host) {
		return func(alpha, beta *harness.Host) {
			s := alpha.NewSwitch()
			for h, host := range []*harness.Host{alpha, beta} {
				for nic := range 2 {
					s.Plug(host, fmt.Sprint("eth", nic), fmt.Sprintf(format, 2*h+nic+1, nic))
				}
			}
		}
	}
	for name, cable := range map[string]func(alpha, beta *harness.Host){
		"one subnet":      onOneSwitch("10.0.%[2]d.%[1]d/16"),
		"two subnets":     onOneSwitch("10.0.%[2]d.%[1]d/24"),
		"one IPv6 subnet": onOneSwitch("fd00::%d:%d/64"),
		"link-local":      onOneSwitch("fe80::%d:%d/64"),
		"source routing":  behindARouter,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alpha := harness.NewHost(t, "alpha")
			beta := alpha.Neighbour("beta")
			cable(alpha, beta)
			sender, receiver := startWary(t, alpha, withPorts), startWary(t, beta, withPorts)
			var pairs [5][2]*harness.End // the last keeps the session
			for i := range pairs {
				pairs[i][0], pairs[i][1] = harness.Connect(t, sender, receiver)
			}
			awaitLinksApart(t, alpha, time.Second)

			// With no new connection allowed, only one that is there already can carry the message.
			hosts := []*harness.Host{alpha, beta}
			for _, host := range hosts {
				host.Drop("tcp flags & (syn|ack) == syn tcp dport " + controlPort)
			}
			for i, pair := range pairs[:4] {
				host, nic := hosts[i/2], fmt.Sprint("eth", i%2)
				host.Run("nft", fmt.Sprintf("add table inet cut; add chain inet cut in { type filter hook input priority 0; }; "+
					"add chain inet cut out { type filter hook output priority 0; }; "+
					"add rule inet cut in iifname %[1]s meta l4proto tcp drop; add rule inet cut out oifname %[1]s meta l4proto tcp drop", nic))
				closeIsHeard(t, pair[0], pair[1])
				host.Run("nft", "delete table inet cut")
			}
		})
	}
}

// behindARouter gives each NIC a subnet and a routing table of its own.
func behindARouter(alpha, beta *harness.Host) {
	router := alpha.Neighbour("router")
	router.Sysctl("net/ipv4/ip_forward", 1)
	for h, host := range []*harness.Host{alpha, beta} {
		for nic := range 2 {
			name, net, table := fmt.Sprint("eth", nic), fmt.Sprintf("10.%d.%d.", h, nic), fmt.Sprint(100+nic)
			host.Join(router, name, net+"1/24", net+"254/24")
			router.Run("sh", "-c", fmt.Sprintf("ip link set %[1]s down name %[1]s-%[2]d && ip link set %[1]s-%[2]d up", name, h))
			host.Run("ip", "route", "add", "default", "via", net+"254", "table", table)
			host.Run("ip", "rule", "add", "from", net+"1", "table", table)
			host.Run("ip", "route", "add", "default", "via", net+"254", "metric", table)
		}
	}
}

func TestANICThatComesLateJoinsTheControlChannel(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		alpha, beta := harness.TwoHosts(t, 2)
		late, address := alpha, "10.0.1.1"
		if role == asReceiver {
			late, address = beta, "10.0.1.2"
		}
		late.Run("ip", "address", "flush", "dev", "eth1")
		late.Run("ip", "link", "set", "eth1", "down")
		send, recv := harness.Connect(t, startWary(t, alpha, withPorts), startWary(t, beta, withPorts))
		subject, _ := role.pick(send, recv)
		for _, listener := range subject.Usage().Listeners {
			assert.False(t, listener.Addr().IsUnspecified(), "a port is open on every interface")
		}

		late.Run("ip", "address", "add", address+"/24", "dev", "eth1")
		late.Run("ip", "link", "set", "eth1", "up")
		awaitLinksApart(t, alpha, 0)
		handle := decodeHandle(t, subject.Listen(0))
		assert.Contains(t, fmt.Sprint(handle.Addresses()), address)
	})
}

func TestASessionSurvivesANewAddressOnTheOnlyNIC(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		alpha, beta := harness.TwoHosts(t, 1)
		send, recv := harness.Connect(t, startWary(t, alpha), startWary(t, beta))
		moved, _ := role.pick(send, recv)
		moved.Host.Run("sh", "-c", "ip address flush dev eth0 && ip address add 10.0.0.9/24 dev eth0")
		assert.Equal(t, "10.0.0.9", decodeHandle(t, moved.Listen(0)).Control.Addr().String())
		require.NoError(t, tryExchange(t, send, recv))
	})
}

func TestAStoppedRankSurvivesTheResetOfItsConnections(t *testing.T) {
	t.Parallel()
	const shortOutage = "NCCL_WEFT_OUTAGE_TIMEOUT=2"
	for _, role := range []role{asSender, asReceiver} {
		for _, fate := range []string{"resumed", "killed"} {
			t.Run(fmt.Sprint(role, " ", fate), func(t *testing.T) {
				t.Parallel()
				alpha, beta := harness.TwoHosts(t, 2)
				send, recv := exchange(t, startWary(t, alpha, shortOutage), startWary(t, beta, shortOutage))
				stopped, other := role.pick(send, recv)
				stopped.Stop()
				other.ResetAllConnections()
				waiting := other.Message(beyondBuffers)
				harness.StaysPending(t, 2*promptly, waiting)
				if fate == "killed" {
					stopped.Kill()
					harness.FailWithin(t, promptly, nccl.RemoteError, waiting)
					assert.NotEmpty(t, other.Warnings("exited or was killed"))
					return
				}
				stopped.Resume()
				harness.Succeed(t, waiting, stopped.Message(beyondBuffers))
			})
		}
	}
}

func TestASessionIsRestoredOverALinkWithSecondsOfDelay(t *testing.T) {
	t.Parallel()
	alpha := harness.NewHost(t, "alpha")
	beta := alpha.Neighbour("beta")
	alpha.JoinWithDelay(beta, "eth0", "10.0.0.1/24", "10.0.0.2/24", 1200*time.Millisecond)
	send, recv := harness.Connect(t, startWary(t, alpha), startWary(t, beta))
	recv.ResetAllConnections()
	closeIsHeard(t, send, recv)
	assert.Empty(t, recv.Warnings("killed"))
}

func TestTheSilenceTimeoutLengthensTheControlChannelsPatience(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	env := []string{"NCCL_WEFT_SILENCE_TIMEOUT=30", "NCCL_WEFT_OUTAGE_TIMEOUT=1"}
	send, recv := exchange(t, startWary(t, alpha, env...), startWary(t, beta, env...))
	repair := recv.DropOnRail(0, "")
	time.Sleep(2 * promptly)
	repair()
	require.NoError(t, tryExchange(t, send, recv))
}
