package plugin

import (
	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/host/netif"
)

// watchLinks passes the link events of rails that are named after their interface
// to the engine.
func (p *Plugin) watchLinks(engine *endpoint.Engine, nics []transport.RailInfo) {
	names := make([]string, len(nics))
	for i, nic := range nics {
		names[i] = nic.Name
	}
	if err := netif.Watch(names, p.Panicked, p.log, engine.LinkChanged); err != nil {
		p.log.Infof("a lost link will be noticed only by its silence: %v", err)
	}
}
