package plugin

import (
	"weft/endpoint"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/netif"
	"weft/ofi"
)

// backend is the chosen back end, and its rails grouped into devices.
type backend struct {
	name, provider string
	groups         [][]endpoint.Rail
}

func (p *Plugin) chooseBackend(settings config.Settings, interfaces []netif.Interface) (backend, error) {
	if settings.Backend == config.BackendIB {
		return backend{}, fault.Usage.Errorf("NCCL_WEFT_BACKEND=ib, but this release has no verbs back end. Set it to auto or ofi")
	}
	found, err := ofi.Open(ofi.Config{Interfaces: interfaces, Provider: settings.Provider, Ports: settings.Ports, Guard: p.Panicked})
	if err != nil {
		return backend{}, err
	}
	return backend{name: "ofi", provider: found.Provider, groups: oneEach(found.Rails)}, nil
}

func oneEach(rails []endpoint.Rail) (groups [][]endpoint.Rail) {
	for _, rail := range rails {
		groups = append(groups, []endpoint.Rail{rail})
	}
	return groups
}
