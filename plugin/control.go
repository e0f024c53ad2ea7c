package plugin

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/sys/cenv"
)

// netdevRail is an RDMA rail that may have a network interface too.
type netdevRail interface{ Interface() string }

// controlInterfaces lists where the control channel listens: on the first interface and on
// NCCL's own, and for failover on every other that is in use and on those of the RDMA rails.
func controlInterfaces(settings config.Settings, interfaces []netif.Interface, found []transport.Rail) (chosen []netif.Interface) {
	links, _ := netif.Links() // without them, the first interface leads
	nics := interfaces[:1]
	if settings.Failover {
		nics = slices.Concat(interfaces, railInterfaces(settings, found))
	}
	// Every rank can reach NCCL's own interface, or the job would not have started.
	if own, err := netif.CurrentRules.Bootstrap(links, cenv.Lookup, netif.Resolve); err == nil {
		isChosen := slices.ContainsFunc(interfaces, func(nic netif.Interface) bool { return nic.Name == own.Name })
		if isChosen && own.Name != interfaces[0].Name || settings.Interfaces.IsEmpty() && len(settings.CommID) > 1 {
			nics = slices.Concat([]netif.Interface{own.Interface}, nics)
		}
	}
	for _, nic := range nics {
		isListed := func(listed netif.Interface) bool {
			return nic.Addr.IsValid() && listed.Addr == nic.Addr || !nic.Addr.IsValid() && listed.Name == nic.Name
		}
		if !slices.ContainsFunc(chosen, isListed) {
			chosen = append(chosen, nic)
		}
	}
	return chosen
}

// railInterfaces gives no address to one that is not ready, and the control channel then waits for it.
func railInterfaces(settings config.Settings, found []transport.Rail) []netif.Interface {
	var names []string
	for _, rail := range found {
		if r, has := rail.(netdevRail); has && r.Interface() != "" {
			names = append(names, r.Interface())
		}
	}
	if len(names) == 0 {
		return nil
	}
	nics := netif.Routable(names, settings.Family)
	for _, name := range names {
		nics = append(nics, netif.Interface{Name: name})
	}
	return nics
}
