package plugin

import (
	"net/netip"
	"slices"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/host/netif"
)

// netdevRail is an RDMA rail that may have a network interface too.
type netdevRail interface{ Interface() string }

// controlAddresses lists where the control channel listens: on the first
// interface and, for failover, on every other that is in use and on those of
// the RDMA rails.
func controlAddresses(settings config.Settings, interfaces []netif.Interface, found []transport.Rail) (addresses []netip.Addr) {
	if !settings.Failover {
		return []netip.Addr{interfaces[0].Addr}
	}
	for _, nic := range slices.Concat(interfaces, railInterfaces(settings, found)) {
		if nic.Addr.IsValid() && !slices.Contains(addresses, nic.Addr) {
			addresses = append(addresses, nic.Addr)
		}
	}
	return addresses
}

func railInterfaces(settings config.Settings, found []transport.Rail) []netif.Interface {
	var names []string
	for _, rail := range found {
		if r, has := rail.(netdevRail); has {
			names = append(names, r.Interface())
		}
	}
	if len(names) == 0 {
		return nil
	}
	return netif.Routable(names, settings.Family)
}
