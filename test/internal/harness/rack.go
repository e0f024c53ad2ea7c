package harness

import (
	"fmt"
	"testing"
)

// Rack is hosts that are alike, with a switch for each rail. Host N is called nodeNN, from node01,
// and has 10.0.R.N on ethR. Only the NICs of one rail reach each other.
type Rack struct {
	Hosts    []*Host
	switches *Host
}

// RackSpec describes a rack.
type RackSpec struct {
	Hosts, Rails int
	// Mbps limits each link in both directions, unless it is zero.
	Mbps int
	// StrictARP keeps a NIC from answering for its host's other addresses, and turns the reverse path filter on.
	StrictARP bool
}

const rackShape = "qdisc replace dev %s root tbf rate %dmbit burst 64k latency 50ms"

// Build returns once all links are up.
func (spec RackSpec) Build(t testing.TB) *Rack {
	t.Helper()
	r := &Rack{switches: NewHost(t, "switches")}
	var atSwitch struct{ ip, tc script }
	var ports []string
	for rail := range spec.Rails {
		atSwitch.ip.add("link add name rail%d address 02:00:00:00:00:%02x up type bridge mcast_snooping 0", rail, rail+1)
	}
	for n := 1; n <= spec.Hosts; n++ {
		h := r.switches.Neighbour(fmt.Sprintf("node%02d", n))
		r.Hosts = append(r.Hosts, h)
		if spec.StrictARP {
			h.sysctls("ipv4/conf/all/arp_ignore=1", "ipv4/conf/all/arp_announce=2", "ipv4/conf/all/rp_filter=1")
		}
		var atHost struct{ ip, tc script }
		for rail := range spec.Rails {
			name, port := fmt.Sprint("eth", rail), r.port(h, rail)
			h.Interfaces, ports = append(h.Interfaces, name), append(ports, port)
			atHost.ip.add("link add name %s type veth peer name %s netns %s", name, port, r.switches.holder)
			atHost.ip.add("link set %s addrgenmode none", name)
			atHost.ip.add("address add 10.0.%d.%d/24 dev %s", rail, n, name)
			atHost.ip.add("link set %s up", name)
			atSwitch.ip.add("link set %s addrgenmode none", port)
			atSwitch.ip.add("link set %s master rail%d up", port, rail)
			if spec.Mbps > 0 {
				atHost.tc.add(rackShape, name, spec.Mbps)
				atSwitch.tc.add(rackShape, port, spec.Mbps)
			}
		}
		h.flush("ip", &atHost.ip)
		h.flush("tc", &atHost.tc)
	}
	r.switches.flush("ip", &atSwitch.ip)
	r.switches.flush("tc", &atSwitch.tc)
	r.switches.awaitCarriers(ports)
	for _, h := range r.Hosts {
		h.awaitCarriers(h.Interfaces)
	}
	return r
}

func (r *Rack) port(h *Host, rail int) string { return fmt.Sprint(h.Name, "-", rail) }

// Limit gives one link another rate.
func (r *Rack) Limit(h *Host, rail, mbps int) {
	h.t.Helper()
	var atHost, atSwitch script
	atHost.add(rackShape, h.Interfaces[rail], mbps)
	atSwitch.add(rackShape, r.port(h, rail), mbps)
	h.flush("tc", &atHost)
	r.switches.flush("tc", &atSwitch)
}

// DropAtPort has the switch discard the packets to and from a NIC that an nftables expression matches.
func (r *Rack) DropAtPort(h *Host, rail int, match string) {
	h.t.Helper()
	r.switches.Run("nft", fmt.Sprintf("add table netdev %[1]s; "+
		"add chain netdev %[1]s in { type filter hook ingress device %[1]s priority 0; }; add rule netdev %[1]s in %[2]s drop; "+
		"add chain netdev %[1]s out { type filter hook egress device %[1]s priority 0; }; add rule netdev %[1]s out %[2]s drop", r.port(h, rail), match))
}

// Swap plugs each of two NICs of a host into the other's switch.
func (r *Rack) Swap(h *Host, rail, other int) {
	h.t.Helper()
	r.switches.Run("ip", "link", "set", r.port(h, rail), "master", fmt.Sprint("rail", other))
	r.switches.Run("ip", "link", "set", r.port(h, other), "master", fmt.Sprint("rail", rail))
}
