package cluster

// Hosts may be cabled straight to each other, as in a ring. A NIC then reaches only the other end of its cable.

import "net/netip"

// findCables returns the subnets that are such cables. It finds none where there are switches.
//
// A subnet of two hosts may also be a leaf of a routed network. But there, all of a host's NICs of a kind have the same neighbour.
func findCables(hosts [][]NIC) map[netip.Prefix]bool {
	members := map[netip.Prefix][]int{}
	for host, nics := range hosts {
		for _, nic := range nics {
			members[nic.subnet()] = append(members[nic.subnet()], host)
		}
	}
	cables, isSwitchless := map[netip.Prefix]bool{}, false
	for host, nics := range hosts {
		neighbours := map[bool]int{} // by whether the NIC is one for RDMA
		for _, nic := range nics {
			ends := members[nic.subnet()]
			if !nic.subnet().IsValid() || len(ends) != 2 || ends[0] == ends[1] {
				continue
			}
			neighbour := ends[0] + ends[1] - host
			if other, found := neighbours[nic.RDMA]; found && other != neighbour {
				isSwitchless = true
			}
			neighbours[nic.RDMA], cables[nic.subnet()] = neighbour, true
		}
	}
	if !isSwitchless {
		return nil
	}
	return cables
}
