package harness

// Every segment of a generated cluster is a bridge in one namespace, which is the router too.

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/test/cluster/layout"
)

// Cluster is a generated cluster, built of namespaces.
type Cluster struct {
	*layout.Cluster
	hosts    map[*layout.Host]*Host
	switches *Host
	segments map[string]bool
	nics     int
}

// BuildCluster returns once every link that should be is up. No NIC has RDMA.
func BuildCluster(t testing.TB, plan *layout.Cluster) *Cluster {
	t.Helper()
	c := &Cluster{Cluster: plan, hosts: map[*layout.Host]*Host{}, switches: NewHost(t, "switches"), segments: map[string]bool{}}
	c.switches.sysctls("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1", "ipv4/conf/all/arp_ignore=1", "ipv4/conf/all/arp_announce=2")
	for _, h := range plan.Hosts {
		c.hosts[h] = c.add(h)
	}
	c.awaitCarriers()
	return c
}

// Host returns the namespace of one of the plan's hosts.
func (c *Cluster) Host(h *layout.Host) *Host { return c.hosts[h] }

// AddBeside adds a host that has one NIC, on the segment and the subnet of another's.
func (c *Cluster) AddBeside(n *layout.NIC, name string) *Host {
	plan := &layout.Host{Name: name}
	plan.NICs = []*layout.NIC{{Host: plan, Name: "eth0", Address: n.SpareAddress(), Mbps: 10 * n.Mbps, Segment: n.Segment}}
	c.hosts[plan] = c.add(plan)
	c.awaitCarriers()
	return c.hosts[plan]
}

func (c *Cluster) add(plan *layout.Host) *Host {
	h := c.switches.Neighbour(plan.Name)
	// A new namespace may inherit the machine's own settings.
	ignore, announce := 0, 0
	if c.StrictARP {
		ignore, announce = 1, 2
	}
	for _, scope := range []string{"ipv4/conf/all/", "ipv4/conf/default/"} {
		h.sysctls(scope+"rp_filter=0", fmt.Sprint(scope, "arp_ignore=", ignore), fmt.Sprint(scope, "arp_announce=", announce))
	}
	var atHost, atSwitch struct{ ip, tc script }
	for _, n := range plan.NICs {
		port := portOf(n)
		switch {
		case n.Role == layout.Bridge:
			atHost.ip.add("link add name %s type bridge", n.Name)
			atHost.ip.add("link add name veth-%s type veth peer name pod-%[1]s", n.Name)
			atHost.ip.add("link set veth-%s master %[1]s addrgenmode none", n.Name)
			atHost.ip.add("link set pod-%s addrgenmode none", n.Name)
			atHost.ip.add("link set veth-%s up", n.Name)
			atHost.ip.add("link set pod-%s up", n.Name)
		case c.RoundTrip > layout.ShortRoundTrip && !n.Down:
			// A packet passes two such cables each way.
			h.flush("ip", &atHost.ip)
			h.layCable(c.switches, port, cable{n.Name, c.RoundTrip / 4, c.Loss / 2})
		default:
			atHost.ip.add("link add name %s type veth peer name %s netns %s", n.Name, port, c.switches.holder)
		}
		h.Interfaces = append(h.Interfaces, n.Name)
		atHost.ip.add("link set %s addrgenmode none", n.Name)
		atHost.ip.addAddress(n.Address, n.Name)
		atHost.ip.add("link set %s up", n.Name)
		if n.Role == layout.Bridge {
			continue
		}
		// Linux would give it one too, but only after a second's check for duplicates.
		c.nics++
		atHost.ip.addAddress(netip.MustParsePrefix(fmt.Sprintf("fe80::%d/64", c.nics)), n.Name)
		if n.Gateway.IsValid() {
			atHost.ip.add("route add %v via %v dev %s", n.Beyond, n.Gateway, n.Name)
			c.addSegment(&atSwitch.ip, n.GatewaySegment)
			atSwitch.ip.addAddress(netip.PrefixFrom(n.Gateway, n.Address.Bits()), n.GatewaySegment)
		}
		atSwitch.ip.add("link set %s addrgenmode none", port)
		if n.Segment != "" {
			c.addSegment(&atSwitch.ip, n.Segment)
			atSwitch.ip.add("link set %s master %s", port, n.Segment)
		}
		if !n.Down {
			atSwitch.ip.add("link set %s up", port)
		}
		const shape = "qdisc replace dev %s root tbf rate %dmbit burst 128k latency %dms"
		atHost.tc.add(shape, n.Name, n.Mbps, c.Queue.Milliseconds())
		atSwitch.tc.add(shape, port, n.Mbps, c.Queue.Milliseconds())
	}
	h.flush("ip", &atHost.ip)
	h.flush("tc", &atHost.tc)
	c.switches.flush("ip", &atSwitch.ip)
	c.switches.flush("tc", &atSwitch.tc)
	return h
}

func portOf(n *layout.NIC) string { return n.Host.Name + "-" + n.Name }

// addSegment gives the bridge an address of its own, as otherwise it takes that of each lower port that joins.
func (c *Cluster) addSegment(ip *script, name string) {
	if !c.segments[name] {
		c.segments[name] = true
		ip.add("link add name %s address 02:00:00:00:00:%02x up type bridge mcast_snooping 0", name, len(c.segments))
	}
}

// awaitCarriers waits out the kernel's batching of link events.
func (c *Cluster) awaitCarriers() {
	ports := map[string]bool{}
	for plan, h := range c.hosts {
		var names []string
		for _, n := range plan.NICs {
			if !n.Down {
				names = append(names, n.Name)
			}
			if n.Segment != "" {
				ports[portOf(n)], ports[n.Segment] = true, true
			}
		}
		h.awaitCarriers(names)
	}
	c.switches.awaitCarriers(slices.Collect(maps.Keys(ports)))
}

func (h *Host) awaitCarriers(names []string) {
	Await(h.t, Timeout, "the links of "+h.Name+" to come up", func() bool {
		links := h.Run("ip", "-brief", "link")
		isUp := func(name string) bool {
			return regexp.MustCompile(`(?m)^` + name + `(@\S+)? +(UP|UNKNOWN) .*LOWER_UP`).MatchString(links)
		}
		if slices.ContainsFunc(names, func(name string) bool { return !isUp(name) }) {
			time.Sleep(50 * time.Millisecond)
			return false
		}
		return true
	})
}

// script is commands for one run of ip or tc.
type script struct{ strings.Builder }

func (s *script) add(format string, args ...any) { fmt.Fprintf(s, format+"\n", args...) }

func (s *script) addAddress(address netip.Prefix, name string) {
	if address.Addr().Is6() {
		name += " nodad"
	}
	s.add("address replace %v dev %s", address, name)
}

func (h *Host) flush(program string, s *script) {
	h.t.Helper()
	cmd := systemCommand(h.Enter(program, "-batch", "-"))
	cmd.Stdin = strings.NewReader(s.String())
	output, err := cmd.CombinedOutput()
	require.NoError(h.t, err, "%s: %s\n%s", program, output, s)
	s.Reset()
}

// sysctls takes NAME=value pairs, named as in /proc/sys/net.
func (h *Host) sysctls(pairs ...string) {
	h.t.Helper()
	h.Run(append([]string{"sh", "-ec", `for pair; do echo "${pair#*=}" >"/proc/sys/net/${pair%=*}"; done`, "sh"}, pairs...)...)
}
