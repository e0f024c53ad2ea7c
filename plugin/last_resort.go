package plugin

import (
	"strings"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/ofi"
)

// allowsTCP reports whether TCP may take the place of RDMA.
func allowsTCP(settings config.Settings) bool {
	return settings.Backend == config.BackendAuto && !ofi.ForbidsTCP(settings)
}

// management returns the interfaces that NCCL's automatic choice passes over for
// IPoIB. IPoIB fails with its port, and a peer with broken RDMA may have none.
func management(settings config.Settings, chosen []netif.Interface) []netif.Interface {
	if !settings.Interfaces.IsEmpty() || !isIPoIB(chosen[0].Name) {
		return nil
	}
	return netif.ChooseWithout(settings, isIPoIB)
}

// isIPoIB goes by the name, as NCCL does.
func isIPoIB(name string) bool { return strings.HasPrefix(name, "ib") }
