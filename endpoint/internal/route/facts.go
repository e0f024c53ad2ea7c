package route

// What the two rails' attachments and the kernel's routes say of a route, before it is tried.

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"weft/internal/log"
	"weft/internal/wire"
)

// longestName bounds a name that came from the peer.
const longestName = 64

// reach says how likely a route is to work as its name says, from best to worst.
type reach uint8

const (
	direct     reach = iota // the rails share a subnet
	plausible               // the kernel has a route by the rail's own NIC, or nothing is known
	doubtful                // it may still work
	impossible              // it is never dialed
)

// candidate is a route with its facts.
type candidate struct {
	Route
	reach reach
	// why is set if the route is doubtful or impossible.
	why string
	// selfAssigned says that it is doubtful only as its addresses tell nothing.
	selfAssigned bool
	// misrouted says that its packets would leave by another NIC, and unrouted by none.
	// Both are for sockets only. The next two are then that other NIC's.
	misrouted, unrouted bool
	speedMbps           int
	management          bool
	// carrier is that other NIC, if it is a rail.
	carrier *Link
}

func (c *Config) examine(local, remote int) candidate {
	here, there := c.Describe(local), c.PeerRails[remote]
	r := candidate{
		Route: Route{ID{c.Links[local], c.Peer, there.Name}, local, remote, min(c.turn(local), 1) + min(c.peerTurn(remote), 1)},
		reach: plausible, speedMbps: slower(here.SpeedMbps, there.SpeedMbps), management: here.DefaultRoute || there.DefaultRoute,
	}
	switch {
	case here.Transport != there.Transport:
		r.judge(impossible, "%s has %s, and %s has %s", c.Host, here.Transport, c.Peer.Host, log.Excerpt(there.Transport, longestName))
	case !partitionsMeet(here.PartitionKey, there.PartitionKey):
		r.judge(impossible, "the partition keys cannot talk to each other: %#04x here and %#04x there. They must be of one partition, "+
			"and one a full member. Check NCCL_IB_PKEY on both hosts", here.PartitionKey, there.PartitionKey)
	case planesDiffer(here, there):
		r.judge(doubtful, "NCCL_IB_HCA puts them on different planes, %s and %s", here.Plane, log.Excerpt(there.Plane, longestName))
	case !c.SameHost && here.Address.IsValid() && there.Address.IsValid():
		c.examineAddresses(&r, here, there)
	}
	return r
}

func (c *Config) examineAddresses(r *candidate, here, there wire.Rail) {
	from, to := here.Address.Addr(), there.Address.Addr()
	egress := c.Egress(r.Local, to)
	isOwn := from == to || egress.Local && (to.Is4() || !selfAssigned(to)) // fe80:: is unique only on its own link
	switch sockets := r.Link.Sockets; {
	case from == to && !sockets && !egress.Local: // no interface has that GID, so two containers share a port
		r.reach = direct
	case isOwn && c.holdsPeersAddresses(r.Local):
	case isOwn:
		r.judge(impossible, "%s's address %v is also %s's own. Give each host its own, or leave that interface out on every host", c.Peer.Host, to, c.Host)
	case from.Is4() != to.Is4():
		r.judge(doubtful, "%v and %v are of different IP versions", from, to)
	case selfAssigned(from) || selfAssigned(to):
		r.judge(doubtful, "a self-assigned address does not show where a cable leads (%v and %v)", from, to)
		r.selfAssigned = true
	case shareSubnet(here, there):
		r.reach = direct
	case egress.Unreachable || egress.By != "" && !sockets:
		r.judge(doubtful, "%v and %v share no subnet, and %s has no route there", here.Address, there.Address, here.Name)
		r.unrouted = sockets
	case egress.By != "":
		r.judge(doubtful, "%v and %v share no subnet, and the kernel's route there leaves by %s", here.Address, there.Address, egress.By)
		r.misrouted, r.speedMbps, r.management = true, slower(egress.SpeedMbps, there.SpeedMbps), egress.DefaultRoute || there.DefaultRoute
		if at := slices.IndexFunc(c.Links, func(l *Link) bool { return l.Name == egress.By }); at >= 0 {
			r.carrier = c.Links[at]
		}
	}
}

// holdsPeersAddresses finds a peer on this host that SameHost has missed, as in a container
// with a boot id of its own.
func (c *Config) holdsPeersAddresses(local int) bool {
	isElsewhere := func(address netip.Addr) bool { return address.IsValid() && !c.Egress(local, address).Local }
	return c.Peer.Address.IsValid() && !isElsewhere(c.Peer.Address) &&
		!slices.ContainsFunc(c.PeerRails, func(r wire.Rail) bool { return isElsewhere(r.Address.Addr()) })
}

func (r *candidate) judge(reach reach, format string, args ...any) {
	r.reach, r.why = reach, fmt.Sprintf(format, args...)
}

func selfAssigned(address netip.Addr) bool { return address.IsLinkLocalUnicast() }

func shareSubnet(a, b wire.Rail) bool {
	return !selfAssigned(a.Address.Addr()) && a.Address.Contains(b.Address.Addr()) && b.Address.Contains(a.Address.Addr())
}

func planesDiffer(a, b wire.Rail) bool { return a.Plane != "" && b.Plane != "" && a.Plane != b.Plane }

// partitionsMeet applies InfiniBand's rule. Zero is a key that is not known.
func partitionsMeet(a, b uint16) bool {
	const fullMember = 1 << 15
	return a == 0 || b == 0 || (a^b)&^fullMember == 0 && (a|b)&fullMember != 0
}

// slower passes over a speed that is not known.
func slower(a, b int) int {
	a, b = max(a, 0), max(b, 0)
	return min(cmp.Or(a, b), cmp.Or(b, a))
}

// muchSlowerThan reports whether r is a last resort beside other.
func (r *candidate) muchSlowerThan(other *candidate) bool {
	if r.Link.Sockets != other.Link.Sockets {
		return r.Link.Sockets
	}
	return r.speedMbps > 0 && r.speedMbps < other.speedMbps/2
}

func (r *candidate) speed() string {
	speed := "an unknown speed"
	if r.speedMbps >= 1000 {
		speed = fmt.Sprintf("%g Gb/s", float64(r.speedMbps)/1000)
	} else if r.speedMbps > 0 {
		speed = fmt.Sprintf("%d Mb/s", r.speedMbps)
	}
	return speed
}

// Advice says what to check when a path never came up on a route.
func (r *Router) Advice(route Route) string {
	const firewall = "open a range of ports and name it in NCCL_WEFT_PORT_RANGE"
	c := &r.config
	known, there := c.examine(route.Local, route.Remote), c.PeerRails[route.Remote]
	switch {
	case known.why != "":
		return "The likely cause: " + known.why
	case !route.Link.Sockets && known.reach == direct:
		return "The two NICs share a subnet, so check their cables and switch ports"
	case !route.Link.Sockets:
		return "Check that the two NICs can reach each other; if only those of equal number can, set NCCL_CROSS_NIC=0"
	case len(c.PeerRails) == 1 && there.Address.Addr() == c.Peer.Address:
		return "The control channel gets through there, so a firewall may block the data ports: " + firewall
	case known.reach == direct:
		return "The two NICs share a subnet, so check their cables and switch ports. If ping passes between them, " + firewall
	}
	return "Check the routes between the two NICs, in both directions. If ping passes between them, " + firewall
}
