package layout

// Where Linux takes a packet, with its default settings. test/cluster holds this against the kernel.

import (
	"fmt"
	"net/netip"
	"slices"
)

// Way is where packets leave one host and enter another. The zero value leads nowhere.
type Way struct{ Out, In *NIC }

// Works reports whether the packets arrive.
func (w Way) Works() bool { return w.In != nil }

// Mbps is the speed of the slower end.
func (w Way) Mbps() int {
	if !w.Works() {
		return 0
	}
	return min(w.Out.Mbps, w.In.Mbps)
}

// Connection is the two ways of a socket or of a queue pair.
type Connection struct{ There, Back Way }

// Works reports whether both ways do.
func (c Connection) Works() bool { return c.There.Works() && c.Back.Works() }

// Holds reports whether the address is one of the host's own.
func (h *Host) Holds(address netip.Addr) bool {
	return slices.ContainsFunc(h.NICs, func(n *NIC) bool { return n.Address.Addr() == address })
}

// Route returns the NIC of the longest route to an address, or nil. Of equal routes the
// first counts, even if its NIC has no carrier.
func (h *Host) Route(to netip.Addr) (best *NIC) {
	longest := -1
	for _, n := range h.NICs {
		for _, route := range []netip.Prefix{n.Address, n.Beyond} {
			if route.Contains(to) && route.Bits() > longest {
				best, longest = n, route.Bits()
			}
		}
	}
	return best
}

// Egress is Route for a socket that belongs to the NIC, and keeps to it on its own subnet.
func (n *NIC) Egress(to netip.Addr) *NIC {
	switch {
	case n.Address.Addr().Is6() != to.Is6():
		return nil
	case n.Address.Contains(to):
		return n
	}
	return n.Host.Route(to)
}

// follow takes a packet that leaves by out, which may be nil.
func (c *Cluster) follow(out, to *NIC) Way {
	if out == nil || out.Segment == "" || out.Host.Holds(to.Address.Addr()) {
		return Way{}
	}
	segment := out.Segment
	if !out.Address.Contains(to.Address.Addr()) {
		if !c.routerAnswers(out) || !to.Gateway.IsValid() {
			return Way{}
		}
		segment = to.GatewaySegment
	}
	if to.Segment == segment {
		return Way{out, to}
	}
	for _, other := range to.Host.NICs {
		if other.Segment == segment && !c.StrictARP && to.Address.Addr().Is4() {
			return Way{out, other}
		}
	}
	return Way{}
}

// routerAnswers takes the router's ARP for strict.
func (c *Cluster) routerAnswers(n *NIC) bool {
	return n.Gateway.IsValid() && n.Segment == n.GatewaySegment
}

// Socket is a plain one from a host to a NIC's address, bound to nothing.
func (c *Cluster) Socket(from *Host, to *NIC) Connection {
	source := from.Route(to.Address.Addr())
	if source == nil {
		return Connection{}
	}
	return Connection{c.follow(source, to), c.follow(to.Host.Route(source.Address.Addr()), source)}
}

// BoundSocket is one whose ends each belong to a NIC.
func (c *Cluster) BoundSocket(from, to *NIC) Connection {
	return Connection{c.follow(from.Egress(to.Address.Addr()), to), c.follow(to.Egress(from.Address.Addr()), from)}
}

// Joined reports whether two NICs reach each other with no help from others, as RDMA needs.
func (c *Cluster) Joined(a, b *NIC) bool {
	return c.BoundSocket(a, b) == Connection{Way{a, b}, Way{b, a}}
}

// Bootstraps reports whether NCCL could start with no setting. It needs every host's first running NIC.
func (c *Cluster) Bootstraps() bool {
	return !slices.ContainsFunc(c.Pairs(), func(p Pair) bool {
		running := func(n *NIC) bool { return !n.Down && n.Role != Bridge }
		first := slices.IndexFunc(p.To.NICs, func(n *NIC) bool { return running(n) && n.Address.Addr().Is4() })
		if first < 0 {
			first = slices.IndexFunc(p.To.NICs, running)
		}
		return !c.Socket(p.From, p.To.NICs[first]).Works()
	})
}

// Verdict says whether a pair's traffic can go as NCCL chose.
type Verdict string

// The verdicts.
const (
	// Direct makes any warning a false alarm.
	Direct Verdict = "the chosen NICs are joined"
	// Bent allows a word on it.
	Bent Verdict = "the kernel joins the chosen addresses by other NICs"
	// Detour demands one.
	Detour Verdict = "the chosen NICs are not joined"
)

// Verdict judges NCCL's choice for a pair.
func (c *Cluster) Verdict(p Pair) Verdict {
	switch from, to := p.From.Chosen, p.To.Chosen; {
	case from.RDMA == to.RDMA && c.Joined(from, to):
		return Direct
	case !from.RDMA && !to.RDMA && (c.BoundSocket(from, to).Works() || c.Socket(p.From, to).Works()):
		return Bent
	}
	return Detour
}

// JudgeWarnings takes how often a pair's sender has warned of its route.
func (c *Cluster) JudgeWarnings(p Pair, count int) error {
	switch verdict := c.Verdict(p); {
	case verdict == Direct && count > 0:
		return fmt.Errorf("%v: a false alarm, as %s", p, verdict)
	case verdict == Detour && count == 0:
		return fmt.Errorf("%v: a silent detour, as %s", p, verdict)
	case count > 1:
		return fmt.Errorf("%v: %d warnings for one detour", p, count)
	}
	return nil
}

// Yardstick returns the NIC that a plain socket is to dial, for weft to be held against. That is
// NCCL's choice if the socket gets there, and otherwise the best that a user could name. It
// is nil if no socket joins the pair.
func (c *Cluster) Yardstick(p Pair) (best *NIC) {
	fastest := 0
	for _, n := range p.To.NICs {
		switch socket := c.Socket(p.From, n); {
		case !socket.Works():
		case n == p.To.Chosen:
			return n
		case socket.There.Mbps() > fastest:
			best, fastest = n, socket.There.Mbps()
		}
	}
	return best
}
