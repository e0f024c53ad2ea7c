package layout

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const (
	// ShortRoundTrip is that of a machine room.
	ShortRoundTrip = 20 * time.Microsecond

	managementNumber = 99
	gatewayNumber    = 254
	// spareNumber is that of no host.
	spareNumber = 200
)

type generator struct {
	*Cluster
	random     *rand.Rand
	ipv6, rdma bool
}

// Generate returns the cluster of a seed. Its speeds are low enough for namespaces on a small machine.
func Generate(seed uint64) *Cluster {
	g := generator{Cluster: &Cluster{Seed: seed, Mishap: NoMishap}, random: rand.New(rand.NewPCG(seed, 0))}
	g.ipv6, g.rdma, g.StrictARP = g.oneIn(4), g.oneIn(3), g.oneIn(3)
	g.Cabling = pick(g, Switched, Switched, Switched, Ring, Mesh)
	hosts := pick(g, 2, 2, 3, 4)
	if g.Cabling == Ring {
		hosts = pick(g, 3, 4, 4)
	}
	for _, name := range []string{"alpha", "beta", "gamma", "delta"}[:hosts] {
		g.Hosts = append(g.Hosts, &Host{Name: name})
	}
	if g.Cabling == Switched {
		g.plugIntoSwitches()
	} else {
		g.cableDirectly()
	}
	if g.oneIn(5) { // an older machine
		for _, n := range pick(g, g.Hosts...).NICs {
			n.Mbps /= 2
		}
	}
	if g.oneIn(2) {
		g.addMishap()
	}
	if g.Cabling != Switched || g.Mishap != NoMishap || !g.oneIn(4) {
		g.addManagement()
	}
	g.addBridges()
	g.choose()
	g.addLoad()
	return g.Cluster
}

func pick[T any](g generator, among ...T) T { return among[g.random.IntN(len(among))] }

func (g generator) oneIn(n int) bool { return g.random.IntN(n) == 0 }

// address is 10.network.subnet.number/24, or the like in IPv6.
func address(ipv6 bool, network, subnet, number int) netip.Prefix {
	if ipv6 {
		return netip.MustParsePrefix(fmt.Sprintf("fd00:%d:%d::%d/64", network, subnet, number))
	}
	return netip.MustParsePrefix(fmt.Sprintf("10.%d.%d.%d/24", network, subnet, number))
}

// railOf holds all subnets of an address's network.
func railOf(a netip.Addr) netip.Prefix {
	if a.Is6() {
		return netip.PrefixFrom(a, 32).Masked()
	}
	return netip.PrefixFrom(a, 16).Masked()
}

// SpareAddress is a free one on the NIC's subnet.
func (n *NIC) SpareAddress() netip.Prefix {
	raw := n.Address.Addr().AsSlice()
	raw[len(raw)-1] = spareNumber
	spare, _ := netip.AddrFromSlice(raw)
	return netip.PrefixFrom(spare, n.Address.Bits())
}

func (g generator) addData(h *Host, segment string, address netip.Prefix, mbps int) *NIC {
	n := &NIC{Host: h, Name: fmt.Sprint("eth", len(h.NICs)+1), Address: address, Mbps: mbps, RDMA: g.rdma, Segment: segment}
	h.NICs = append(h.NICs, n)
	return n
}

func (g generator) speed() int { return pick(g, 50, 100, 200, 400) }

func (g generator) plugIntoSwitches() {
	g.Subnets = pick(g, PerRail, PerRail, Shared, Routed)
	rails, mbps := pick(g, 1, 2, 2, 3, 4), g.speed()
	// On one subnet, chance decides which NIC a plain socket gets. So those are alike.
	unequal := g.Subnets != Shared && !g.rdma && g.oneIn(2)
	short := pick(g, nil, nil, nil, pick(g, g.Hosts...)) // it lacks the last rail
	for rail := 1; rail <= rails; rail++ {
		if unequal {
			mbps = g.speed()
		}
		for i, h := range g.Hosts {
			switch number := i + 1; {
			case h == short && rail == rails && rail > 1:
			case g.Subnets == PerRail:
				g.addData(h, fmt.Sprint("rail", rail), address(g.ipv6, rail, 0, number), mbps)
			case g.Subnets == Shared:
				g.addData(h, "data", address(g.ipv6, 1, 0, 10*number+rail), mbps)
			default:
				n := g.addData(h, fmt.Sprintf("leaf%d-%d", rail, number), address(g.ipv6, rail, number, 1), mbps)
				n.Gateway, n.GatewaySegment = address(g.ipv6, rail, number, gatewayNumber).Addr(), n.Segment
				n.Beyond = railOf(n.Gateway)
			}
		}
	}
}

func (g generator) cableDirectly() {
	g.Subnets = PerCable
	cables, mbps, last := 0, g.speed(), len(g.Hosts)-1
	for range pick(g, 1, 1, 2) {
		for i, a := range g.Hosts {
			for j, b := range g.Hosts {
				if j <= i || g.Cabling == Ring && j != i+1 && j-i != last {
					continue
				}
				cables++
				g.addData(a, fmt.Sprint("cable", cables), address(g.ipv6, cables, 0, 1), mbps)
				g.addData(b, fmt.Sprint("cable", cables), address(g.ipv6, cables, 0, 2), mbps)
			}
		}
	}
}

func (g generator) addMishap() {
	h := pick(g, g.Hosts...)
	n, other := pick(g, h.NICs[0], pick(g, h.NICs...)), pick(g, h.NICs...)
	switch kind := pick(g, Swapped, Swapped, Dead, Unplugged, NoRDMA); {
	case kind == Swapped && n.Segment != other.Segment:
		g.Mishap, n.Segment, other.Segment = kind, other.Segment, n.Segment
	case kind == Unplugged:
		g.Mishap, n.Segment, n.Down = kind, "", true
	case kind == NoRDMA && g.rdma:
		g.Mishap = kind
		for _, n := range h.NICs {
			n.RDMA = false
		}
	default:
		g.Mishap, n.Segment = Dead, ""
	}
}

func (g generator) addManagement() {
	ipv6, first, mbps := g.ipv6 && g.oneIn(2), g.oneIn(2), pick(g, 10, 20)
	for i, h := range g.Hosts {
		n := &NIC{Host: h, Name: "mgmt", Role: Management, Address: address(ipv6, managementNumber, 0, i+1), Mbps: mbps, Segment: "office"}
		n.Gateway, n.GatewaySegment = address(ipv6, managementNumber, 0, gatewayNumber).Addr(), n.Segment
		n.Beyond = netip.PrefixFrom(n.Gateway, 0).Masked()
		if first {
			h.NICs = slices.Insert(h.NICs, 0, n)
		} else {
			h.NICs = append(h.NICs, n)
		}
	}
}

// addBridges gives them the same addresses on every host, as Docker does.
func (g generator) addBridges() {
	const claimedMbps = 10_000
	for i, name := range []string{"docker0", "br-5f1c", "br-9e02", "cni0"}[:pick(g, 0, 0, 1, 3, 4)] {
		for _, h := range g.Hosts {
			address := netip.MustParsePrefix(fmt.Sprintf("172.%d.0.1/16", 17+i))
			h.NICs = append(h.NICs, &NIC{Host: h, Name: name, Role: Bridge, Address: address, Mbps: claimedMbps})
		}
	}
}

// choose picks as NCCL does on hosts that it takes for alike: by the place among the running NICs.
func (g generator) choose() {
	place := pick(g, 0, 0, 1, 2)
	for _, h := range g.Hosts {
		running := func(role Role) []*NIC {
			return slices.DeleteFunc(slices.Clone(h.NICs), func(n *NIC) bool { return n.Role != role || n.Down })
		}
		among := running(Data)
		if len(among) == 0 {
			among = running(Management)
		}
		h.Chosen = among[place%len(among)]
	}
}

// addLoad leaves RDMA its short and lossless fabric.
func (g generator) addLoad() {
	g.RoundTrip, g.Queue = ShortRoundTrip, pick(g, 5*time.Millisecond, 20*time.Millisecond, 100*time.Millisecond)
	g.MessageSize = pick(g, 32<<10, 128<<10, 512<<10)
	if g.rdma {
		return
	}
	if g.oneIn(3) {
		g.RoundTrip = pick(g, 2*time.Millisecond, 10*time.Millisecond, 50*time.Millisecond, 200*time.Millisecond)
		g.Loss = pick(g, 0, 0, 0.001, 0.01)
	} else if g.oneIn(2) && g.Cabling == Switched && g.crowdHindersBoth() {
		g.Crowd, g.Queue = pick(g, 4, 12), pick(g, 100*time.Millisecond, 500*time.Millisecond, 1500*time.Millisecond)
	}
}

// crowdHindersBoth is false where the plain socket cannot reach the chosen NIC, and so would have another to itself.
func (g generator) crowdHindersBoth() bool {
	pair := g.Measured()
	return g.Verdict(pair) == Direct && g.Socket(pair.From, g.Yardstick(pair)).There.In == pair.To.Chosen
}
