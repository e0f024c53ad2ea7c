package plugin

import (
	"strings"

	"weft/internal/host/netif"
)

// watchLinks lets the rails on network interfaces hear of their links and addresses.
func (p *Plugin) watchLinks() {
	if err := netif.Watch(p.Panicked, p.log); err != nil {
		p.log.Infof("a lost link will be noticed only by its silence: %v", err)
	}
}

// warnOfSharedSubnets names the devices whose traffic cannot take the NIC that NCCL chooses.
func (p *Plugin) warnOfSharedSubnets(interfaces []netif.Interface) {
	var detours []string
	for _, nic := range interfaces {
		if by := nic.CarriedBy(); by != "" {
			detours = append(detours, nic.Name+" sends by "+by)
		}
	}
	if len(detours) > 0 {
		p.log.Warnf("%s, as they share a subnet and may use no IPv6 link-local address. Enable IPv6 on them, or set "+
			"net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2 on every host, and no strict rp_filter", strings.Join(detours, ", "))
	}
}
