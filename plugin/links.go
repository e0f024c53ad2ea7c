package plugin

import (
	"strings"

	"weft/internal/host/netif"
	"weft/internal/log"
)

// watchLinks lets the rails on network interfaces hear of their links and addresses.
func (p *Plugin) watchLinks() {
	if err := netif.Watch(p.Panicked, p.log); err != nil {
		p.log.Infof("a lost link will be noticed only by its silence: %v", err)
	}
}

// warnOfSharedSubnets names the devices whose traffic cannot take the NIC that NCCL chooses.
func (p *Plugin) warnOfSharedSubnets(chosen backend, interfaces []netif.Interface) {
	if len(chosen.rails) == 0 || !chosen.rails[0].Info().KernelRoutes {
		return
	}
	ownSockets := chosen.name == "tcp"
	var detours []string
	for _, nic := range interfaces {
		if by := nic.CarriedBy(ownSockets); by != "" {
			detours = append(detours, nic.Name+" sends by "+by)
		}
	}
	if len(detours) == 0 {
		return
	}
	why := "as they share a subnet. Set NCCL_WEFT_BACKEND=tcp, or give each a routing rule for its source address"
	if ownSockets {
		why = "as they share a subnet and may use no IPv6 link-local address. Enable IPv6 on them, or set " +
			"net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2 on every host, and no strict rp_filter"
	}
	p.log.Warnf("%s, %s", strings.Join(detours, ", "), why)
	p.alert.Alertf(log.Warn, "shared subnet", "detour: on %s, %s, %s", hostname(), strings.Join(detours, ", "), why)
}
