package netif

import (
	"slices"

	"weft/internal/config"
)

// Routable returns those of the named interfaces that are running and have more
// than a link-local address, whatever NCCL_SOCKET_IFNAME says.
func Routable(names []string, family config.Family) []Interface {
	links, _ := Links() // they are only spares
	return slices.DeleteFunc(usable(links, family), func(nic Interface) bool {
		return !slices.Contains(names, nic.Name) || nic.Addr.IsLinkLocalUnicast()
	})
}
