package shared

import (
	"net/netip"
	"slices"

	"weft/endpoint/transport"
	"weft/internal/host/netif"
	"weft/internal/wire"
)

// interfaceOf names the interface that has an address. Only providers that connect
// by IP addresses, as verbs does, give one.
func interfaceOf(address netip.Addr) string {
	if !address.IsValid() {
		return ""
	}
	links, _ := netif.Links() // without them, nothing is known of the rail's place
	for _, link := range links {
		if slices.ContainsFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr() == address }) {
			return link.Name
		}
	}
	return ""
}

// Attachment implements transport.Locator.
func (r *rail) Attachment() (attachment wire.Attachment) {
	if r.netdev != "" {
		attachment = netif.Attachment(r.netdev, r.traits.Address)
	}
	if !r.overTCP { // the kernel's limits on an interface's rate do not hold for RDMA
		attachment.SpeedMbps = r.desc.SpeedMbps
	}
	return attachment
}

// Egress implements transport.Locator.
func (r *rail) Egress(peer netip.Addr) transport.Egress {
	switch {
	case r.netdev == "":
		return transport.Egress{}
	case r.overTCP:
		return netif.EgressOf(r.netdev, r.traits.Address, peer)
	}
	return netif.RoCEEgress(r.netdev, r.traits.Address, peer)
}
