package route

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
)

// host lists the rail of NCCL's device, and then the standbys.
type host []wire.Rail

func nic(name, address string, speedMbps int) wire.Rail {
	return wire.Rail{Name: name, Transport: "tcp", Attachment: wire.Attachment{Address: netip.MustParsePrefix(address), SpeedMbps: speedMbps}}
}

func port(name, address string) wire.Rail {
	r := nic(name, address, 200_000)
	r.Transport = "ib/RoCE"
	return r
}

func gateway(r wire.Rail) wire.Rail {
	r.DefaultRoute = true
	return r
}

// egress routes as Linux does with no rules: by subnet, or else by the default route.
func (h host) egress(local int, to netip.Addr) transport.Egress {
	by := slices.IndexFunc(h, func(r wire.Rail) bool { return r.Address.Contains(to) })
	if by < 0 {
		by = slices.IndexFunc(h, func(r wire.Rail) bool { return r.DefaultRoute })
	}
	switch {
	case slices.ContainsFunc(h, func(r wire.Rail) bool { return r.Address.Addr() == to }):
		return transport.Egress{Local: true}
	case by < 0:
		return transport.Egress{Unreachable: true}
	case by == local || h[local].Address.Contains(to):
		return transport.Egress{}
	}
	return transport.Egress{By: h[by].Name, SpeedMbps: h[by].SpeedMbps, DefaultRoute: h[by].DefaultRoute}
}

func between(here, there host) Config {
	c := Config{
		Host: "a", Peer: wire.Peer{Host: "b"}, PeerRails: there, DeviceRails: 1, PeerDeviceRails: 1, Failover: true,
		ConnectTimeout: limit, OutageTimeout: limit, SilenceTimeout: silenceTimeout,
		Describe: func(local int) wire.Rail { return here[local] }, Egress: here.egress, Unfit: func(int) error { return nil },
	}
	for _, r := range here {
		c.Links = append(c.Links, &Link{Name: r.Name, Sockets: r.Transport == "tcp"})
	}
	return c
}

var start = time.Unix(1e9, 0)

func connect(t *testing.T, c Config, works func(Route) bool) *sender {
	t.Helper()
	s := &sender{Router: NewRouter(c), t: t, health: &Health{}, now: start}
	require.NoError(t, s.dialUntilUp(works))
	return s
}

func among(routes ...string) func(Route) bool {
	return func(r Route) bool { return slices.Contains(routes, r.String()) }
}

func TestTheRouteFollowsTheCabling(t *testing.T) {
	managedA, managedB := gateway(nic("mgmt", "192.168.0.1/24", 1000)), gateway(nic("mgmt", "192.168.0.2/24", 1000))
	ownGateway := func(c *Config) { c.Egress = func(int, netip.Addr) transport.Egress { return transport.Egress{} } }
	for name, c := range map[string]struct {
		here, there host
		edit        func(*Config)
		// works starts with the route to take.
		works []string
		says  []string
	}{
		"a triangle's cable, though the management network would carry NCCL's choice": {
			here:  host{nic("xab", "10.1.0.2/24", 1000), managedA, nic("xbc", "10.3.0.1/24", 1000)},
			there: host{nic("xac", "10.2.0.2/24", 1000), managedB, nic("xbc", "10.3.0.2/24", 1000)},
			works: []string{"xbc -> xbc", "xab -> xac", "mgmt -> mgmt"}, says: []string{"detour: a reaches b by xbc -> xbc", "leaves by mgmt"},
		},
		"a ring's neighbour": {
			here: host{port("p0", "10.1.0.1/24"), port("p1", "10.2.0.1/24"), managedA}, there: host{port("p0", "10.2.0.2/24"), port("p1", "10.3.0.1/24"), managedB},
			works: []string{"p1 -> p0", "mgmt -> mgmt"}, says: []string{"p0 has no route there", "Speed: 200 Gb/s instead of 200 Gb/s"},
		},
		"across a ring": {
			here: host{port("p0", "10.1.0.1/24"), port("p1", "10.2.0.1/24"), managedA}, there: host{port("p0", "10.3.0.2/24"), port("p1", "10.4.0.1/24"), managedB},
			works: []string{"mgmt -> mgmt"}, says: []string{"share no subnet", "Speed: TCP at 1 Gb/s instead of 200 Gb/s"},
		},
		"a ring with self-assigned addresses": {
			here: host{port("p0", "169.254.0.1/16"), port("p1", "169.254.0.2/16"), managedA}, there: host{port("p0", "169.254.0.3/16"), port("p1", "169.254.0.4/16"), managedB},
			works: []string{"p1 -> p0", "mgmt -> mgmt"}, says: []string{"self-assigned"},
		},
		"NCCL's choice on a routed fabric": {
			here: host{nic("eth1", "10.1.0.0/31", 100_000), managedA}, there: host{nic("eth1", "10.2.0.0/31", 100_000), managedB},
			edit: ownGateway, works: []string{"eth1 -> eth1", "mgmt -> mgmt"},
		},
		"NCCL's choice across subnets that share a switch": {
			here: host{port("p0", "10.1.0.1/24"), port("p1", "10.2.0.1/24")}, there: host{port("p1", "10.2.0.2/24"), port("p0", "10.1.0.2/24")},
			works: []string{"p0 -> p1", "p0 -> p0", "p1 -> p1"},
		},
		"the only NIC, whose packets leave by another": {
			here: host{nic("eth1", "10.1.0.1/24", 100_000)}, there: host{nic("eth1", "10.2.0.1/24", 100_000)},
			edit: func(c *Config) {
				c.Egress = func(int, netip.Addr) transport.Egress { return transport.Egress{By: "mgmt", SpeedMbps: 1000} }
			},
			works: []string{"eth1 -> eth1"}, says: []string{"leaves by mgmt", "Speed: 1 Gb/s instead of 100 Gb/s"},
		},
		"a peer with no RDMA": {
			here: host{port("p0", "10.1.0.1/24"), managedA}, there: host{managedB},
			works: []string{"mgmt -> mgmt"}, says: []string{"a has ib/RoCE, and b has tcp", "TCP at 1 Gb/s instead of 200 Gb/s"},
		},
		"never an address of this host": {
			here: host{nic("br0", "172.18.0.1/16", 0), managedA}, there: host{nic("br0", "172.18.0.1/16", 0), managedB},
			works: []string{"mgmt -> mgmt", "br0 -> br0"}, says: []string{"172.18.0.1 is also a's own"},
		},
		"nor from a rail of the other IP version": {
			here: host{nic("eth0", "fd00::1/64", 0), nic("br0", "172.18.0.1/16", 0), managedA}, there: host{nic("br0", "172.18.0.1/16", 0), managedB},
			works: []string{"mgmt -> mgmt", "eth0 -> br0"}, says: []string{"172.18.0.1 is also a's own"},
		},
		"this host's address for a rank that has all of them": {
			here: host{nic("br0", "172.18.0.1/16", 0), managedA}, there: host{nic("br0", "172.18.0.1/16", 0), managedA},
			edit: func(c *Config) { c.Peer.Address = managedA.Address.Addr() }, works: []string{"br0 -> br0", "mgmt -> mgmt"},
		},
		"this host's address for a rank on this host": {
			here: host{nic("br0", "172.18.0.1/16", 0), managedA}, there: host{nic("br0", "172.18.0.1/16", 0), managedA},
			edit: func(c *Config) { c.SameHost = true }, works: []string{"br0 -> br0", "mgmt -> mgmt"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := between(c.here, c.there)
			if c.edit != nil {
				c.edit(&config)
			}
			s := connect(t, config, among(c.works...))
			assert.Equal(t, c.works[0], s.path.Route.String())
			assert.Less(t, s.now.Sub(start), time.Second)
			reports := s.TakeReports()
			require.Len(t, reports, min(len(c.says), 1))
			for _, words := range c.says {
				assert.Contains(t, reports[0].Alert, words)
			}

			next, began := &sender{Router: NewRouter(config), t: t, health: s.health, now: s.now}, s.now
			require.NoError(t, next.dialUntilUp(among(c.works...)))
			assert.Equal(t, s.path.Route, next.path.Route)
			assert.Equal(t, tick, next.now.Sub(began), "the next comm goes straight there")
			assert.Empty(t, next.TakeReports())
		})
	}
}

func TestStandbysAreRankedBySubnetAndThenSpeed(t *testing.T) {
	rails := func(last string) host {
		return host{nic("own", "10.0.0."+last, 100_000), nic("slow", "10.1.0."+last, 1000), nic("half", "10.2.0."+last, 50_000), nic("full", "10.3.0."+last, 100_000)}
	}
	s := connect(t, between(rails("1/24"), rails("2/24")), func(Route) bool { return true })
	for _, next := range []string{"full -> full", "half -> half", "slow -> slow"} {
		s.path.Route.Link.SetDown(true)
		s.config.PeerRails[s.path.Route.Remote].Down = true
		require.NoError(t, s.fail(true))
		require.NoError(t, s.dialUntilUp(func(r Route) bool { return r.Local == r.Remote }))
		assert.Equal(t, next, s.path.Route.String())
	}
}

func TestADevicesRailsArePairedBySubnetAndPlane(t *testing.T) {
	onPlane := func(r wire.Rail, plane string) wire.Rail {
		r.Plane = plane
		return r
	}
	for _, ends := range [][2]host{
		{{nic("x", "10.1.0.1/24", 0), nic("y", "10.2.0.1/24", 0)}, {nic("y", "10.2.0.2/24", 0), nic("x", "10.1.0.2/24", 0)}},
		{
			{onPlane(port("x", "10.0.0.1/24"), "0"), onPlane(port("y", "10.0.0.2/24"), "1")},
			{onPlane(port("y", "10.0.0.3/24"), "1"), onPlane(port("x", "10.0.0.4/24"), "0")},
		},
	} {
		c := between(ends[0], ends[1])
		c.DeviceRails, c.PeerDeviceRails = 2, 2
		s := connect(t, c, among("x -> x", "y -> y"))
		require.Len(t, s.BulkRoutes(), 2)
		assert.Equal(t, []string{"x -> x", "y -> y"}, []string{s.BulkRoutes()[0].String(), s.BulkRoutes()[1].String()})
		assert.Empty(t, s.TakeReports())
	}
}

func TestPartitionKeysThatCannotMeetAreNamedAtOnce(t *testing.T) {
	for keys, meet := range map[[2]uint16]bool{{0xffff, 0x7fff}: true, {0x7fff, 0x7fff}: false, {0x8001, 0x8002}: false, {0, 0x7fff}: true} {
		keyed := func(key uint16) host { return host{{Name: "p0", Attachment: wire.Attachment{PartitionKey: key}}} }
		_, _, err := NewRouter(between(keyed(keys[0]), keyed(keys[1]))).NextDial(&Health{}, start, 0)
		if meet {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, "NCCL_IB_PKEY")
			assert.Equal(t, fault.Usage, fault.KindOf(err))
		}
	}
}

func TestAFirewallIsNamedOnlyWhereThatFits(t *testing.T) {
	c := between(host{nic("eth0", "10.0.0.1/24", 0)}, host{nic("eth0", "10.0.0.2/24", 0)})
	advice := func() string {
		r := NewRouter(c)
		return r.Advice(r.choice.home[0].Route)
	}
	assert.Contains(t, advice(), "check their cables")
	assert.NotContains(t, advice(), "firewall")
	c.Peer.Address = netip.MustParseAddr("10.0.0.2")
	assert.Contains(t, advice(), "firewall")
}

func TestABetterRouteIsTakenOnceItsNICIsReady(t *testing.T) {
	managedA, managedB := gateway(nic("mgmt", "192.168.0.1/24", 1000)), gateway(nic("mgmt", "192.168.0.2/24", 1000))
	late := wire.Rail{Name: "p1", Transport: "ib/RoCE", Down: true}
	s := connect(t, between(host{port("p0", "10.1.0.1/24"), managedA}, host{port("p0", "10.2.0.2/24"), late, managedB}), among("mgmt -> mgmt"))
	s.TakeReports()
	works := among("mgmt -> mgmt", "p0 -> p1")
	require.NoError(t, s.PeerRails(s.health, s.now, host{port("p0", "10.2.0.2/24"), port("p1", "10.1.0.2/24"), managedB}))
	_, probes, _ := s.Failback(s.health, s.now)
	s.pass(works, probes)
	reset, _, _ := s.Failback(s.health, s.now)
	require.True(t, reset)
	require.NoError(t, s.reset())
	require.NoError(t, s.dialUntilUp(works))
	reports := s.TakeReports()
	require.Len(t, reports, 1)
	assert.Contains(t, reports[0].Alert, "a reaches b by p0 -> p1")

	require.Error(t, s.PeerRails(s.health, s.now, host{managedB}))
}

// The kernel keeps a NIC's routes when it loses its link, so mgmt -> eth1 looks fast.
func TestALostLinkDelaysNoStandbyByTheRoutesThatLeaveThere(t *testing.T) {
	rails := func(last string) host {
		return host{nic("eth1", "10.1.0."+last+"/24", 100_000), gateway(nic("mgmt", "192.168.0."+last+"/24", 1000))}
	}
	config := between(rails("1"), rails("2"))
	s := connect(t, config, among("eth1 -> eth1"))
	config.Links[0].SetDown(true)
	require.NoError(t, s.fail(true))
	_, probes, err := s.NextDial(s.health, s.now, 0)
	require.NoError(t, err)
	s.pass(among("mgmt -> mgmt"), probes)
	primary, _, err := s.NextDial(s.health, s.now, time.Millisecond)
	require.NoError(t, err)
	require.NotNil(t, primary)
	assert.Equal(t, "mgmt -> mgmt", primary.Route.String())
}
