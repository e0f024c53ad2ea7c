package netif

// NCCL's own choice of an interface, on which the ranks of a job find each other. NCCL takes
// each value letter by letter, and the first address that fits. No plugin can repair that.

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/order"
)

// Rules are those by which a release of NCCL chooses.
type Rules int

const (
	// CurrentRules are those of NCCL 2.28 and later.
	CurrentRules Rules = iota
	// OldRules are those of earlier releases and of RCCL. They do not pass over a link that is down, nor put virbr last.
	OldRules
)

// Pick is the address that NCCL binds.
type Pick struct {
	Interface
	// Label is NCCL's name for it, such as eth0 or eth0:1.
	Label  string
	link   Link
	listed ListedAddr
}

func (p Pick) String() string { return p.Label + " " + p.Addr.String() }

// Bootstrap returns the address that NCCL itself starts a job on.
func (r Rules) Bootstrap(links []Link, env config.Lookup, resolve Resolver) (Pick, error) {
	all := listAsNCCL(links)
	if commID, isSet := env(config.EnvCommID); isSet {
		return bootstrapNear(commID, all, resolve)
	}
	var family config.Family
	if raw, _ := env(config.EnvFamily); raw == string(config.FamilyIPv4) || raw == string(config.FamilyIPv6) {
		family = config.Family(raw)
	}
	lists := []string{"ib", "^docker,lo,virbr", "docker", "lo", "virbr"}
	if r == OldRules {
		lists = []string{"ib", "^docker,lo", "docker", "lo"}
	}
	failure := errors.New("no running interface has an " + addressKind(family))
	if raw, _ := env(config.EnvInterfaces); len(raw) > 1 {
		lists, failure = []string{raw}, fmt.Errorf("as NCCL reads it, %s matches no usable interface", config.Show(config.EnvInterfaces, raw))
	}
	for _, list := range lists {
		matches := config.MatchAsNCCL(list, maxInterfaces)
		for _, p := range all {
			if (p.link.Running || r == OldRules) && family.Allows(p.Addr) && p.Addr != netip.IPv6Loopback() && matches(p.Label, config.Unset) {
				return p, nil
			}
		}
	}
	return Pick{}, failure
}

// listAsNCCL returns the addresses in the order of getifaddrs. Old snapshots do not
// have that order, and there IPv4 comes first, as it does in the kernel.
func listAsNCCL(links []Link) (all []Pick) {
	for _, link := range links {
		listed := link.Listed
		if listed == nil {
			for _, prefix := range link.Addrs {
				listed = append(listed, ListedAddr{Prefix: prefix})
			}
		}
		for _, addr := range listed {
			all = append(all, Pick{Interface: link.with(addr.Prefix.Addr()), Label: cmp.Or(addr.Label, link.Name), link: link, listed: addr})
		}
	}
	slices.SortStableFunc(all, func(a, b Pick) int {
		return cmp.Or(order.FalseFirst(a.Addr.Is6(), b.Addr.Is6()), cmp.Compare(a.listed.Place, b.listed.Place))
	})
	return all
}

// bootstrapNear heeds neither the other variables nor the state of a link.
func bootstrapNear(commID string, all []Pick, resolve Resolver) (Pick, error) {
	shown := config.Show(config.EnvCommID, commID)
	target, err := commIDAddr(commID, resolve)
	if err != nil {
		return Pick{}, fmt.Errorf("%s: %w", shown, err)
	}
	for _, p := range all {
		if p.listed.Prefix.Contains(target.WithZone("")) && p.Addr.Zone() == target.Zone() {
			return p, nil
		}
	}
	return Pick{}, fmt.Errorf("no interface is on the subnet of %s", shown)
}

// SplitCommID reads NCCL_COMM_ID as NCCL does.
func SplitCommID(commID string) (host, port string) {
	if bracketed, isIPv6 := strings.CutPrefix(commID, "["); isIPv6 {
		host, port, _ = strings.Cut(bracketed, "]")
		return host, strings.TrimPrefix(port, ":")
	}
	commID, _, _ = strings.Cut(commID, ",")
	host, port, _ = strings.Cut(commID, ":")
	return host, cmp.Or(port, "-1") // which NCCL takes as 65535
}

// commIDAddr takes only the first address of a name.
func commIDAddr(commID string, resolve Resolver) (netip.Addr, error) {
	host, port := SplitCommID(commID)
	if port = strings.TrimLeft(port, " -+0"); len(commID) <= 1 || host == "" || config.HasStrayText(host) || port == "" || port[0] < '1' || port[0] > '9' {
		return netip.Addr{}, errors.New("NCCL takes only HOST:PORT or [IPV6]:PORT")
	}
	if literal, err := netip.ParseAddr(host); err == nil {
		return literal, nil
	}
	addrs, err := resolve(host)
	if err != nil {
		return netip.Addr{}, err
	}
	return addrs[0].Unmap(), nil
}
