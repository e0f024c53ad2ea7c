package netif

// Which interfaces lead to other hosts. Facts decide where they can. They cannot tell a
// veth that is a pod's NIC from one that leads into a container, so there the name counts.

import (
	"net/netip"
	"slices"

	"weft/internal/config"
)

// reach is how far an interface leads.
type reach uint8

const (
	nowhere reach = iota
	// guests are this host's containers, virtual machines and BMC. Ranks seldom are among them.
	guests
	otherHosts
)

// maxStack is more links than anyone puts beneath each other.
const maxStack = 5

var (
	// guestNames are those that container runtimes, CNI plugins and the tools of BMCs and DPUs give.
	guestNames = []string{
		"docker", "virbr", "lxcbr", "lxdbr", "incusbr", "podman", "cni", "cbr", "kube-", "nodelocaldns", "dummy",
		"flannel", "cali", "vxlan.calico", "vxlan-v6.calico", "tunl", "cilium", "antrea", "ovn-k8s", "weave",
		"idrac", "bmc", "usb", "tmfifo",
	}
	// guestPortNames are those of the host's end of a guest's NIC.
	guestPortNames = []string{"veth", "vnet", "tap", "lxc", "eni", "gke", "azv"}
	nicNames       = []string{"eth", "en", "em", "ib", "net", "bond"}
	tunnelKinds    = []string{"vxlan", "geneve", "ipip", "ip6tnl"}
	// stackedKinds lead where the link beneath does.
	stackedKinds = []string{"vlan", "macvlan", "ipvlan"}
)

// IsHostLocal reports whether other hosts are unlikely to reach the named interface.
func IsHostLocal(links []Link, name string) bool {
	return reachOf(links, Named(links, name)) != otherHosts
}

func reachOf(links []Link, l Link) reach {
	switch {
	case l.Loopback:
		return nowhere
	case l.DefaultRoute:
		return otherHosts
	case l.Master != 0 && !l.isConfigured():
		return nowhere // its master speaks for it
	}
	byKind := reachByKind(links, l, maxStack)
	if l.BMC || hasPrefix(l.Name, guestNames...) && !bridgesHardware(links, l) {
		return min(byKind, guests)
	}
	return byKind
}

// reachByKind looks at most depth links down, since veths and bridges can form a loop.
func reachByKind(links []Link, l Link, depth int) reach {
	switch lower := numbered(links, l.Lower); {
	case depth == 0 || l.Kind == "dummy":
		return nowhere
	case l.Kind == "bridge":
		farthest := nowhere
		for _, port := range links {
			if port.Master == l.Index {
				farthest = max(farthest, reachOfPort(links, port, depth-1))
			}
		}
		return farthest
	case l.Kind == "veth" && l.Lower != 0:
		if lower.Master == 0 || lower.Master == l.Master {
			return nowhere
		}
		return reachByKind(links, numbered(links, lower.Master), depth-1)
	case slices.Contains(stackedKinds, l.Kind) && l.Lower != 0:
		return reachByKind(links, lower, depth-1)
	case isVirtualCable(l) && !l.isConfigured() && hasPrefix(l.Name, guestPortNames...):
		return guests
	case slices.Contains(tunnelKinds, l.Kind) && l.Master == 0 && !l.hasSubnet():
		return guests // the host's end of an overlay for pods
	}
	return otherHosts
}

func reachOfPort(links []Link, port Link, depth int) reach {
	if isVirtualCable(port) && port.Lower == 0 && !hasPrefix(port.Name, nicNames...) {
		return guests
	}
	return reachByKind(links, port, depth)
}

func bridgesHardware(links []Link, bridge Link) bool {
	return bridge.Kind == "bridge" && slices.ContainsFunc(links, func(port Link) bool {
		return port.Master == bridge.Index && slices.Contains([]string{"", "bond", "vlan"}, port.Kind)
	})
}

func isVirtualCable(l Link) bool { return l.Kind == "veth" || l.Kind == "tun" || l.Kind == "netkit" }

// isConfigured reports whether the link has an address that it did not assign itself.
func (l Link) isConfigured() bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return !p.Addr().IsLinkLocalUnicast() })
}

func (l Link) hasSubnet() bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return !p.Addr().IsLinkLocalUnicast() && !p.IsSingleIP() })
}

// withoutHostLocal drops what leads to no other host, if a real NIC is left. Loopback
// stays: NCCL has rules of its own for that.
func withoutHostLocal(links []Link, candidates []Interface, s config.Settings) []Interface {
	kept := keep(candidates, func(i Interface) bool { return i.Loopback || !IsHostLocal(links, i.Name) })
	if slices.ContainsFunc(kept, func(i Interface) bool { return !i.Loopback && !i.isScoped() && allows(s, i.Name) }) {
		return kept
	}
	return candidates
}

func allows(s config.Settings, name string) bool {
	return s.Interfaces.IsEmpty() || s.Interfaces.Match(name)
}
