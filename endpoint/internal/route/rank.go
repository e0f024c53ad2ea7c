package route

// The order in which a comm prefers its routes.

import (
	"cmp"
	"slices"
)

// turn is a local rail's place among the standbys, from 1. The device's own rails have 0.
func (c *Config) turn(local int) int { return max(local+1-c.DeviceRails, 0) }

func (c *Config) peerTurn(remote int) int { return max(remote+1-c.PeerDeviceRails, 0) }

// pairDevices gives each of the device's rails a rail of the peer's device: one on its
// subnet and plane if there is any, and otherwise the one in the same place.
func (c *Config) pairDevices() (home []candidate) {
	for local := range c.DeviceRails {
		here, best, bestMisfits := c.Describe(local), 0, 3
		for i := range c.PeerDeviceRails {
			remote := (local + i) % c.PeerDeviceRails
			there := c.PeerRails[remote]
			if misfits := count(!shareSubnet(here, there)) + count(planesDiffer(here, there)); misfits < bestMisfits {
				best, bestMisfits = remote, misfits
			}
		}
		home = append(home, c.examine(local, best))
	}
	return home
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// leads reports whether a home route is preferred to all others, as NCCL chose it. Over
// sockets, one that does not use the NICs that it names has no such claim.
func (r *candidate) leads() bool { return r.reach != impossible && !r.misrouted && !r.unrouted }

// rank lists every route, best first.
func (c *Config) rank(home []candidate) []candidate {
	var first, rest []candidate
	for _, r := range home {
		if r.leads() {
			first = append(first, r)
		} else {
			rest = append(rest, r)
		}
	}
	slices.SortStableFunc(first, func(a, b candidate) int { return cmp.Compare(count(a.reach == doubtful), count(b.reach == doubtful)) })
	for local := range c.Links {
		transport := c.Describe(local).Transport
		for remote, there := range c.PeerRails {
			if there.Transport == transport && (local >= len(home) || home[local].Remote != remote) {
				rest = append(rest, c.examine(local, remote))
			}
		}
	}
	var fastest [2]*candidate // without sockets, and with
	all := slices.Concat(first, rest)
	for i, r := range all {
		if best := &fastest[count(r.Link.Sockets)]; r.reach != impossible && !r.unrouted && (*best == nil || r.speedMbps > (*best).speedMbps) {
			*best = &all[i]
		}
	}
	class := func(r *candidate) int {
		if r.reach == impossible || r.unrouted {
			return 4
		}
		return 2*count(r.Link.Sockets) + count(r.muchSlowerThan(fastest[count(r.Link.Sockets)]))
	}
	slices.SortStableFunc(rest, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(class(&a), class(&b)), cmp.Compare(a.reach, b.reach), cmp.Compare(b.speedMbps, a.speedMbps),
			cmp.Compare(count(a.management), count(b.management)), c.compareMoves(&a, &b))
	})
	return append(first, rest...)
}

// compareMoves has an end leave the NIC that NCCL chose only if it must, and the sender
// before the receiver. Standbys are in the order of their distance.
func (c *Config) compareMoves(a, b *candidate) int {
	// With no subnet to go by, interfaces in the same place are the likeliest to share a network.
	crosses := func(r *candidate) int { return count(r.Link.Sockets && r.reach != direct && r.Local != r.Remote) }
	farthest := func(r *candidate) int { return max(c.turn(r.Local), c.peerTurn(r.Remote)) }
	movesReceiver := func(r *candidate) int { return min(c.peerTurn(r.Remote), 1) }
	if a.reach == direct && a.Standbys != b.Standbys {
		return cmp.Compare(a.Standbys, b.Standbys)
	}
	return cmp.Or(cmp.Compare(crosses(a), crosses(b)), cmp.Compare(farthest(a), farthest(b)), cmp.Compare(a.Standbys, b.Standbys),
		cmp.Compare(movesReceiver(a), movesReceiver(b)))
}
