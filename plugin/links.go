package plugin

import "weft/internal/host/netif"

// watchLinks lets the rails on network interfaces hear of their links and addresses.
func (p *Plugin) watchLinks() {
	if err := netif.Watch(p.Panicked, p.log); err != nil {
		p.log.Infof("a lost link will be noticed only by its silence: %v", err)
	}
}
