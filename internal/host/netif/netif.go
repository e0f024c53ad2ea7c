// Package netif chooses the network interfaces that carry TCP traffic, by the
// rules of NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY.
package netif

import (
	"net/netip"

	"weft/internal/advice"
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
	// Family bounds the addresses that it may use later.
	Family config.Family
	// Spare says that it is for no device, but may be a standby. Most such have yet to get
	// their link or an address, so Addr may be invalid.
	Spare bool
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
	// Tentative says that an IPv6 address is still being checked for duplicates. It is not in Addrs.
	Tentative bool
	// Kind is as in "ip link add type", and empty for hardware.
	Kind string
	// Master is the index of the bridge or bond whose port this is.
	Master int
	// Lower is the index of the link beneath, or of a veth's other end, if that is in this namespace.
	Lower int
	// BMC says that the driver and speed are those of a USB link to the host's own BMC.
	BMC bool
	// Listed has every address as getifaddrs gives it to NCCL.
	Listed []ListedAddr `json:",omitzero"`
}

// ListedAddr is one entry of the kernel's list of all addresses.
type ListedAddr struct {
	Place  int // in that list
	Prefix netip.Prefix
	// Label is the name that an IPv4 address may have of its own, such as eth0:1.
	Label string `json:",omitzero"`
	// Tentative and Duplicate say that IPv6 is still checking the address, or has found it on another host. Neither can be bound.
	Tentative, Duplicate bool `json:",omitzero"`
}

// Resolver returns the addresses of a host name.
type Resolver func(host string) ([]netip.Addr, error)

// Choose picks this host's interfaces. The first is the one for control traffic, and spares come last.
func Choose(s config.Settings) (chosen []Interface, warnings []advice.Notice, err error) {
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
