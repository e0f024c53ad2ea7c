// Package netif chooses the network interfaces that carry TCP traffic, by the
// rules of NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY.
package netif

import (
	"net/netip"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// Interface is a chosen interface with the one address that weft uses on it.
type Interface struct {
	Name      string
	Index     int
	Addr      netip.Addr // has a zone if it is IPv6 link-local
	SpeedMbps int        // 0 if unknown
	PCIPath   string     // resolved sysfs path of the nearest PCI device; empty if none
	Loopback  bool
}

// Link is an interface as the kernel lists it.
type Link struct {
	Name     string
	Index    int
	MTU      int
	Running  bool
	Loopback bool
	Addrs    []netip.Prefix
	// DefaultRoute says that the host's default route leaves here.
	DefaultRoute bool
}

// Resolver returns the addresses of a host name.
type Resolver func(host string) ([]netip.Addr, error)

// Choose picks this host's interfaces. The first is the one for control traffic.
func Choose(s config.Settings) (chosen []Interface, warnings []string, err error) {
	links, err := Links()
	if err != nil {
		return nil, nil, err
	}
	chosen, warnings, err = Select(links, s, Resolve)
	for i := range chosen {
		chosen[i].Describe(sysroot.Live)
	}
	return chosen, warnings, err
}
