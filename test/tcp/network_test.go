package tcp

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func startOn(t *testing.T, on *harness.Host, env ...string) *harness.Rank {
	t.Helper()
	return harness.RankSpec{Host: on, Env: env}.Start(t)
}

func TestACommunicatorsTrafficClassIsItsDSCP(t *testing.T) {
	t.Parallel()
	for family, network := range map[string]string{"ip": "10.0.0.%d/24", "ip6": "fd00::%d/64"} {
		t.Run(family, func(t *testing.T) {
			const class, dscp = 106, 26 // the two low bits are ECN's
			alpha, beta := harness.TwoHosts(t, 0)
			alpha.Join(beta, "eth0", fmt.Sprintf(network, 1), fmt.Sprintf(network, 2))
			var ranks [2]*harness.Rank
			var marked [2]func() int
			for i, host := range []*harness.Host{alpha, beta} {
				ranks[i] = harness.RankSpec{Host: host, Env: []string{withWorkers}}.Spawn(t)
				// Bare acknowledgements are shorter, and may come at any time.
				marked[i] = host.Count(fmt.Sprintf("%s dscp %d meta length > 200", family, dscp))
			}
			// The plain communicator comes first and last, so neither may use the sockets that the other has left open.
			for _, communicator := range []*int{nil, new(class), nil} {
				for _, r := range ranks {
					r.TrafficClass = communicator
					r.Init()
				}
				for to := range ranks {
					send, recv := harness.Connect(t, ranks[1-to], ranks[to])
					for _, size := range []int{small, large} {
						before := marked[to]()
						harness.Transfer(t, send, recv, size)
						// A short tail of a piece is not counted, and a retransmission of the other communicator's is.
						if share := float64(marked[to]()-before) / float64(size); communicator == nil {
							assert.Less(t, share, 0.1, "%d plain bytes to rank %d", size, to)
						} else {
							assert.Greater(t, share, 0.9, "%d marked bytes to rank %d", size, to)
						}
					}
				}
			}
		})
	}
}

// segment is a switch with eth0 and eth1 of two hosts. The kernel's routes prefer eth0.
type segment struct {
	address                string // takes the host and the rail
	arpIgnore, arpAnnounce int
}

const ipv4, ipv6, subnetEach = "10.0.0.%d%d/24", "fd00::%d%d/64", "10.0.%[2]d.%[1]d/24"

func (s segment) start(t *testing.T) (ranks [2]*harness.Rank) {
	alpha, beta := harness.TwoHosts(t, 0)
	rack := alpha.NewSwitch()
	for i, host := range []*harness.Host{alpha, beta} {
		host.Sysctl("net/ipv4/conf/all/arp_ignore", s.arpIgnore)
		host.Sysctl("net/ipv4/conf/all/arp_announce", s.arpAnnounce)
		host.Sysctl("net/ipv4/conf/all/rp_filter", 2) // loose, as a strict one drops what comes by eth1
		for rail := range 2 {
			rack.Plug(host, fmt.Sprint("eth", rail), fmt.Sprintf(s.address, i+1, rail))
			// Neighbour discovery for another NIC's address needs the link-local one that real NICs have.
			host.Run("ip", "address", "add", fmt.Sprintf("fe80::%d%d/64", i+1, rail), "dev", fmt.Sprint("eth", rail), "nodad")
		}
		ranks[i] = startOn(t, host, withWorkers)
	}
	return ranks
}

// transferOn moves messages of each size on one of the devices.
func transferOn(t *testing.T, device int, sender, receiver *harness.Rank) {
	t.Helper()
	recv := receiver.Listen(device)
	send := sender.Dial(device, recv.Handle)
	harness.Succeed(t, send.Setup, recv.Setup)
	harness.Transfer(t, send, recv, small, copied, large)
}

func TestEachRailsBytesLeaveByThatRailOnOneSubnet(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]segment{"IPv4": {ipv4, 1, 2}, "IPv6": {address: ipv6}} {
		t.Run(name, func(t *testing.T) {
			ranks := network.start(t)
			for _, rail := range []int{1, 0, 1} {
				for from, sender := range ranks {
					before := sender.SentBytes()
					transferOn(t, rail, sender, ranks[1-from])
					after := sender.SentBytes()
					assert.Greater(t, after[rail]-before[rail], large, "from rank %d by eth%d", from, rail)
					assert.Less(t, after[1-rail]-before[1-rail], large/100, "from rank %d beside eth%d", from, rail)
				}
			}
		})
	}
}

// A peer may learn that eth0 has the address of eth1. A socket that is bound to eth1 would then hear nothing.
func TestOneSwitchWorksWhereARPMixesUpTheNICs(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]segment{
		"by default": {ipv4, 0, 0}, "in requests": {ipv4, 1, 0}, "in answers": {ipv4, 0, 2}, "between subnets": {subnetEach, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			ranks := network.start(t)
			for _, rail := range []int{1, 0} {
				transferOn(t, rail, ranks[0], ranks[1])
				transferOn(t, rail, ranks[1], ranks[0])
			}
		})
	}
}
