package tcp

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

// segment is a switch with eth0 and eth1 of two hosts. The kernel's routes prefer eth0.
type segment struct {
	address                string // takes the host and the rail
	arpIgnore, arpAnnounce int
	strict                 bool // rp_filter, which is otherwise loose
	noLinkLocal            bool
	// drops is what the hosts' firewalls drop.
	drops string
	// lone leaves beta with eth0 alone.
	lone bool
}

const ipv4, ipv6, subnetEach = "10.0.0.%d%d/24", "fd00::%d%d/64", "10.0.%[2]d.%[1]d/24"

func (s segment) build(t *testing.T) (hosts [2]*harness.Host, rack harness.Switch) {
	t.Parallel()
	hosts[0], hosts[1] = harness.TwoHosts(t, 0)
	rack = hosts[0].NewSwitch()
	for i, host := range hosts {
		host.Sysctl("net/ipv4/conf/all/arp_ignore", s.arpIgnore)
		host.Sysctl("net/ipv4/conf/all/arp_announce", s.arpAnnounce)
		host.Sysctl("net/ipv4/conf/default/rp_filter", map[bool]int{true: 1, false: 2}[s.strict])
		host.Sysctl("net/ipv4/conf/all/rp_filter", 0)
		for rail := range 2 {
			if s.lone && i == 1 && rail == 1 {
				break
			}
			if rack.Plug(host, fmt.Sprint("eth", rail), fmt.Sprintf(s.address, i+1, rail)); !s.noLinkLocal {
				host.Run("ip", "address", "add", fmt.Sprintf("fe80::%d%d/64", i+1, rail), "dev", fmt.Sprint("eth", rail), "nodad")
			}
		}
		if s.drops != "" {
			host.Drop(s.drops)
		}
	}
	return hosts, rack
}

func (s segment) start(t *testing.T, env ...string) (ranks [2]*harness.Rank) {
	hosts, _ := s.build(t)
	for i, host := range hosts {
		ranks[i] = startOn(t, host, append([]string{withWorkers}, env...)...)
	}
	return ranks
}

// transferOn moves messages of each size on one of the devices, or on the only one.
func transferOn(t *testing.T, device int, sender, receiver *harness.Rank) {
	t.Helper()
	recv := receiver.Listen(device % len(receiver.Devices))
	send := sender.Dial(device%len(sender.Devices), recv.Handle)
	harness.Succeed(t, send.Setup, recv.Setup)
	harness.Transfer(t, send, recv, small, copied, large)
}

func TestEachRailsBytesGoByThatRailOnOneSubnet(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]segment{
		"by default":       {address: ipv4},
		"strict rp_filter": {address: ipv4, strict: true},
		"to a lone NIC":    {address: ipv4, lone: true},
		"with strict ARP":  {address: ipv4, arpIgnore: 1, arpAnnounce: 2, noLinkLocal: true},
		"IPv6":             {address: ipv6},
	} {
		t.Run(name, func(t *testing.T) {
			ranks := network.start(t)
			arrived := ranks[0].Host.Count(`iifname "eth1"`)
			for _, rail := range []int{1, 0} {
				before := ranks[0].SentBytes()
				transferOn(t, rail, ranks[0], ranks[1])
				after := ranks[0].SentBytes()
				assert.Greater(t, after[rail]-before[rail], large, "by eth%d", rail)
				assert.Less(t, after[1-rail]-before[1-rail], large/100, "beside eth%d", rail)

				byEth1 := arrived()
				transferOn(t, rail, ranks[1], ranks[0])
				assert.Equal(t, rail == 1, arrived()-byEth1 > large/2, "to eth%d", rail)
			}
		})
	}
}

func TestADeviceOfTwoRailsOnOneSubnetSendsByBoth(t *testing.T) {
	ranks := segment{address: ipv4}.start(t, "NCCL_WEFT_RAILS=eth0+eth1")
	for _, name := range ranks[0].Host.Interfaces {
		ranks[0].Host.Shape(name, "100mbit", "256k")
	}
	send, recv := exchange(t, ranks[0], ranks[1])
	harness.Transfer(t, send, recv, large)
	for rail, sent := range ranks[0].SentBytes() {
		assert.Greater(t, sent, large/16, "by eth%d", rail)
	}
}

// A peer may learn that eth0 has the address of eth1. A socket that is bound to eth1 would then hear nothing.
func TestOneSwitchWorksWhereARPMixesUpTheNICs(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]segment{
		"by default":       {address: ipv4, noLinkLocal: true},
		"in requests":      {address: ipv4, noLinkLocal: true, arpIgnore: 1},
		"in answers":       {address: ipv4, noLinkLocal: true, arpAnnounce: 2},
		"strict rp_filter": {address: ipv4, noLinkLocal: true, strict: true},
		"IPv6 is dropped":  {address: ipv4, drops: "meta nfproto ipv6"},
		"between subnets":  {address: subnetEach},
	} {
		t.Run(name, func(t *testing.T) {
			ranks := network.start(t)
			for _, rank := range ranks {
				if network.noLinkLocal {
					rank.WarnedOnce("eth1 sends by eth0", "Enable IPv6")
				}
			}
			for _, rail := range []int{1, 0} {
				transferOn(t, rail, ranks[0], ranks[1])
				transferOn(t, rail, ranks[1], ranks[0])
			}
		})
	}
}

func TestLibfabricSaysThatOneNICCarriesASubnet(t *testing.T) {
	for _, rank := range (segment{address: ipv4}).start(t, "NCCL_WEFT_BACKEND=ofi") {
		rank.WarnedOnce("eth1 sends by eth0", "NCCL_WEFT_BACKEND=tcp")
	}
}

func TestFailoverOnOneSwitch(t *testing.T) {
	t.Parallel()
	pull, block := harness.Switch.PullCable, harness.Switch.BlockPort
	for name, c := range map[string]struct {
		segment
		fault func(harness.Switch, *harness.Host, string)
	}{
		"by default":          {segment{address: ipv4}, pull},
		"silent":              {segment{address: ipv4}, block},
		"without IPv6":        {segment{address: ipv4, noLinkLocal: true}, pull},
		"silent without IPv6": {segment{address: ipv4, noLinkLocal: true}, block},
		"strict rp_filter":    {segment{address: ipv4, strict: true}, pull},
		"on IPv6":             {segment{address: ipv6}, pull},
		"between subnets":     {segment{address: subnetEach}, pull},
	} {
		t.Run(name, func(t *testing.T) {
			hosts, rack := c.build(t)
			job := harness.JobSpec{A: harness.RankSpec{Host: hosts[0]}, B: harness.RankSpec{Host: hosts[1]}}.Start(t)
			c.fault(rack, hosts[0], "eth0")
			job.AwaitTraffic()
			t.Log("the pause was", job.TakePause())
		})
	}
}
