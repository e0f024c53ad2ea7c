package cluster

// Which NICs of different hosts belong together. A host may lack one, or have other names for them.

import (
	"fmt"
	"net/netip"
	"slices"
)

// rail is described by its first NIC.
type rail struct {
	name   string
	subnet netip.Prefix
	rdma   bool
	// direct says that its NICs are cabled straight to other hosts.
	direct bool
}

// matchRails sets the Rail of each host's NICs. The rails begin as those of the commonest kind of host.
func matchRails(hosts [][]NIC) (rails []rail) {
	cables := findCables(hosts)
	kind := func(nics []NIC) (names string) {
		for _, nic := range nics {
			names += fmt.Sprintf("%q", nic.Name)
		}
		return names
	}
	counts := map[string]int{}
	for _, nics := range hosts {
		counts[kind(nics)] += min(len(nics), 1)
	}
	rails = placeOnRails(slices.MaxFunc(hosts, func(a, b []NIC) int { return counts[kind(a)] - counts[kind(b)] }), nil, cables)
	for _, nics := range hosts {
		rails = placeOnRails(nics, rails, cables)
	}
	return rails
}

// placeOnRails goes by subnet where that tells NICs apart, then by name, and then by order. It adds a rail for each NIC left over.
func placeOnRails(nics []NIC, rails []rail, cables map[netip.Prefix]bool) []rail {
	const unplaced = -1
	subnets := map[netip.Prefix]int{}
	for i := range nics {
		nics[i].Rail = unplaced
		subnets[nics[i].subnet()]++
	}
	for _, r := range rails {
		subnets[r.subnet]++
	}
	taken := make([]bool, len(rails))
	for _, fits := range []func(NIC, rail) bool{
		func(n NIC, r rail) bool {
			return len(cables) == 0 && r.subnet.IsValid() && n.subnet() == r.subnet && subnets[r.subnet] == 2
		},
		func(n NIC, r rail) bool { return n.Name == r.name },
		func(NIC, rail) bool { return true },
	} {
		for at, r := range rails {
			i := slices.IndexFunc(nics, func(n NIC) bool { return n.Rail == unplaced && n.RDMA == r.rdma && fits(n, r) })
			if i >= 0 && !taken[at] {
				nics[i].Rail, taken[at] = at, true
			}
		}
	}
	for i, nic := range nics {
		if nic.Rail == unplaced {
			nics[i].Rail, rails = len(rails), append(rails, rail{name: nic.Name, subnet: nic.subnet(), rdma: nic.RDMA})
		}
		if cables[nic.subnet()] {
			rails[nics[i].Rail].direct = true
		}
	}
	return rails
}
