package netif

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func kind(kind string, l Link) Link { l.Kind = kind; return l }
func veth(l Link) Link              { return kind("veth", l) }
func port(master int, l Link) Link  { l.Master = master; return l }
func above(lower int, l Link) Link  { l.Lower = lower; return l }
func down(l Link) Link              { l.Running = false; return l }
func routed(l Link) Link            { l.DefaultRoute = true; return l }
func usb(l Link) Link               { l.BMC = true; return l }

// machine numbers its links from 2, after lo.
func machine(links ...Link) []Link {
	links = append([]Link{link("lo", "127.0.0.1/8")}, links...)
	for i := range links {
		links[i].Index = i + 1
	}
	return links
}

func (o outcome) spares() string {
	return names(keep(o.chosen, func(i Interface) bool { return i.Spare }))
}

func TestOnlyInterfacesThatLeadToOtherHostsAreChosen(t *testing.T) {
	const address = "172.18.0.1/16"
	nic, bridge := link("eno1", "10.0.0.5/24"), kind("bridge", link("x", address))
	for name, c := range map[string]struct {
		links  []Link // the first is x, with index 3
		isReal bool
	}{
		"a bridge of containers":     {[]Link{bridge, port(3, veth(link("veth1", "fe80::1/64")))}, false},
		"a bridge of guests":         {[]Link{bridge, port(3, kind("tun", link("vnet0")))}, false},
		"an empty bridge":            {[]Link{bridge}, false},
		"a bridge with a stub":       {[]Link{bridge, above(5, port(3, veth(link("eth8")))), above(4, veth(link("eth9")))}, false},
		"a dummy":                    {[]Link{kind("dummy", link("x", address))}, false},
		"a BMC":                      {[]Link{usb(link("x", "169.254.3.1/24"))}, false},
		"an overlay's end":           {[]Link{kind("vxlan", link("x", "10.244.0.0/32"))}, false},
		"a pair of veths":            {[]Link{above(4, veth(link("x", address))), above(3, veth(link("y")))}, false},
		"a macvlan on such a bridge": {[]Link{above(4, kind("macvlan", link("x", address))), kind("bridge", link("y")), port(4, veth(link("veth1")))}, false},
		"a bridge over a NIC":        {[]Link{bridge, port(3, link("p1p1")), port(3, veth(link("veth1")))}, true},
		"a bridge in a pod":          {[]Link{bridge, port(3, veth(link("eth1")))}, true},
		"a bridge with the route":    {[]Link{routed(bridge), port(3, veth(link("uplink")))}, true},
		"a veth to a real bridge":    {[]Link{above(4, veth(link("x", address))), above(3, port(5, veth(link("y")))), kind("bridge", link("z")), port(5, link("p1p1"))}, true},
		"a pod's veth":               {[]Link{veth(link("x", address))}, true},
		"a bond":                     {[]Link{kind("bond", link("x", address)), port(3, link("p1p1"))}, true},
		"a VLAN":                     {[]Link{above(2, kind("vlan", link("x", address)))}, true},
		"a VPN":                      {[]Link{kind("wireguard", link("x", "100.64.0.1/32"))}, true},
		"a slow USB adapter":         {[]Link{routed(usb(link("x", address)))}, true},
	} {
		t.Run(name, func(t *testing.T) {
			links, want := machine(append([]Link{nic}, c.links...)...), "eno1"
			if c.isReal {
				want += ",x"
			}
			choose(t, links, "").is(t, want)
			choose(t, links, "^lo").is(t, want)
			choose(t, links, "eno,x").is(t, "eno1,x")
		})
	}
}

func TestAHostLocalInterfaceStaysWhereItMayBeTheOnlyWay(t *testing.T) {
	bridge, guest, nic := kind("bridge", link("br0", "172.18.0.1/16")), port(2, veth(link("veth1"))), link("eth0", "10.0.0.5/24")
	choose(t, machine(bridge, guest), "").is(t, "br0")
	choose(t, machine(bridge, guest, nic), "^lo,eth").is(t, "br0")
	choose(t, machine(bridge, guest, nic), "", "NCCL_COMM_ID=172.18.0.9:999").is(t, "br0")

	// NCCL itself starts the job on the bridge.
	links := machine(bridge, guest, nic)
	choose(t, links, "").is(t, "eth0")
	assert.Equal(t, "br0", choose(t, links, "").spares())
	choose(t, links, "", "NCCL_WEFT_FAILOVER=0").is(t, "eth0,br0")
	assert.Empty(t, choose(t, machine(bridge, nic), "").spares())
	own, err := CurrentRules.Bootstrap(links, func(string) (string, bool) { return "", false }, nil)
	require.NoError(t, err)
	assert.Equal(t, "br0", own.Name)
}

func TestANICThatIsNotReadyIsASpare(t *testing.T) {
	links := machine(
		link("eth0", "10.0.0.5/24"), link("eth1", "fe80::1/64"), down(link("eth2", "10.2.0.5/24")), down(link("ib0")),
		down(kind("sit", link("sit0"))), down(kind("bridge", link("docker0", "172.17.0.1/16"))),
		kind("bond", link("bond0", "10.3.0.5/24")), port(8, link("eth3")), veth(link("cali1", "fe80::2/64")),
	)
	for ifname, want := range map[string]string{"": "eth2,eth1", "=eth0": "", "=eth0,ib0": "ib0", "^lo,eth1": "eth2,ib0"} {
		assert.Equal(t, want, choose(t, links, ifname).spares(), ifname)
	}
	assert.Empty(t, choose(t, links, "", "NCCL_WEFT_FAILOVER=0").spares())
}

func TestTheLinkToADPUIsHostLocal(t *testing.T) {
	assert.True(t, IsHostLocal(machine(kind("tun", link("tmfifo_net0", "192.168.100.1/24"))), "tmfifo_net0"))
}
