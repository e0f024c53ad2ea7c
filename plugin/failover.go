package plugin

import (
	"net/netip"
	"strings"

	"weft/endpoint"
	"weft/internal/config"
	"weft/internal/netif"
)

// controlAddresses lists where the control channel listens: on the first
// interface, and for failover on every other that is in use.
func controlAddresses(settings config.Settings, interfaces []netif.Interface) (addresses []netip.Addr) {
	if !settings.Failover {
		interfaces = interfaces[:1]
	}
	for _, nic := range interfaces {
		addresses = append(addresses, nic.Addr)
	}
	return addresses
}

// watchLinks tells the engine of rails, named after their interface, that lose
// their link. The watch lasts as long as the process.
func (p *Plugin) watchLinks(engine *endpoint.Engine) {
	if _, err := netif.Watch(p.Panicked, engine.LinkChanged); err != nil {
		p.log.Infof("a lost link will be noticed only by its silence: %v", err)
	}
}

// describeFailover is the start-up line's word on it.
func describeFailover(settings config.Settings, devices []*endpoint.Device) string {
	if !settings.Failover {
		return "failover off"
	}
	var covers []string
	for _, device := range devices {
		if standbys := device.Standbys(); len(standbys) > 0 {
			covers = append(covers, device.Name()+": "+strings.Join(standbys, " "))
		}
	}
	if len(covers) == 0 {
		return "failover on (no standby)"
	}
	return "failover on (standbys " + strings.Join(covers, "; ") + ")"
}
