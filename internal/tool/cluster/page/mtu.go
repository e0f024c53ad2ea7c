package page

import (
	"slices"

	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
)

// oddMTU is no outcome of a trial, as traffic passes at the smaller MTU.
const oddMTU judge.Outcome = "mtu"

// markMTUs returns the hosts with oddMTU for each NIC that has no fault, but another MTU than most of its rail.
func markMTUs(hosts []cluster.Host) []cluster.Host {
	type setting struct{ rail, mtu int }
	counts, known, usual := map[setting]int{}, map[int]int{}, map[int]int{}
	for _, host := range hosts {
		for _, nic := range host.NICs {
			if nic.MTU > 0 {
				counts[setting{nic.Rail, nic.MTU}]++
				known[nic.Rail]++
			}
		}
	}
	for s, count := range counts {
		if 2*count > known[s.rail] {
			usual[s.rail] = s.mtu
		}
	}
	hosts = slices.Clone(hosts)
	for h := range hosts {
		hosts[h].NICs = slices.Clone(hosts[h].NICs)
		for i, nic := range hosts[h].NICs {
			if nic.MTU > 0 && usual[nic.Rail] > 0 && nic.MTU != usual[nic.Rail] && !nic.Outcome.IsFault() {
				hosts[h].NICs[i].Outcome = oddMTU
			}
		}
	}
	return hosts
}
