// Package layout makes up clusters as people really have them, and says what plain
// sockets do on each. It knows nothing of weft, so it can be weft's judge. The
// simulation in endpoint runs these clusters, and test/cluster builds them of namespaces.
package layout

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// Cluster is some hosts and what joins them.
type Cluster struct {
	Seed    uint64
	Cabling Cabling
	Subnets Subnets
	Mishap  Mishap
	Hosts   []*Host
	// StrictARP has a NIC answer only for its own address, as it always does with IPv6.
	StrictARP bool

	// RoundTrip is between any two NICs whose queues are empty.
	RoundTrip time.Duration
	// Loss is the share of the packets that are lost each way.
	Loss float64
	// Queue is how long a NIC or a switch port takes to empty its full queue.
	Queue time.Duration
	// Crowd is how many connections of other jobs send to the last host's chosen NIC, once traffic has begun.
	Crowd int
	// MessageSize is that of the job's messages.
	MessageSize int
}

// Cabling says how the data NICs are joined.
type Cabling string

// The kinds of cabling.
const (
	Switched Cabling = "switched"
	Ring     Cabling = "ring"
	// Mesh has a cable for each pair. Of three hosts it makes a triangle.
	Mesh Cabling = "mesh"
)

// Subnets says how the data NICs are numbered.
type Subnets string

// The ways of numbering.
const (
	PerRail  Subnets = "a subnet for each rail"
	Shared   Subnets = "one subnet"
	PerCable Subnets = "a subnet for each cable"
	Routed   Subnets = "a routed subnet for each NIC"
)

// Mishap is what is wrong with one of the hosts.
type Mishap string

// The mishaps.
const (
	NoMishap  Mishap = "nothing wrong"
	Swapped   Mishap = "two cables swapped"
	Dead      Mishap = "a cable that leads nowhere"
	Unplugged Mishap = "a cable unplugged"
	NoRDMA    Mishap = "a host without RDMA"
)

// Host is one machine.
type Host struct {
	Name string
	// NICs are in the kernel's order.
	NICs []*NIC
	// Chosen is the NIC that NCCL picks.
	Chosen *NIC
	// Striped makes one device of all data NICs.
	Striped bool
}

// Role is what a NIC is for.
type Role uint8

// The roles.
const (
	Data Role = iota
	Management
	// Bridge is a container bridge, which leads to no other host.
	Bridge
)

// NIC is one interface.
type NIC struct {
	Host    *Host
	Name    string
	Role    Role
	Address netip.Prefix
	Mbps    int
	RDMA    bool
	// Segment names the switch or the cable that it is plugged into. It is empty if there is none.
	Segment string
	// Down says that it has no carrier.
	Down bool
	// Gateway, if any, leads to Beyond. All gateways are one router's.
	Gateway netip.Addr
	Beyond  netip.Prefix
	// GatewaySegment is where the router has that address.
	GatewaySegment string
}

// HasDefaultRoute reports whether the host's default route leaves here.
func (n *NIC) HasDefaultRoute() bool { return n.Beyond.Bits() == 0 }

func (n *NIC) String() string { return n.Host.Name + " " + n.Name }

// Pair is a sender and a receiver.
type Pair struct{ From, To *Host }

func (p Pair) String() string { return p.From.Name + " to " + p.To.Name }

// Pairs lists every pair, both ways.
func (c *Cluster) Pairs() (pairs []Pair) {
	for _, from := range c.Hosts {
		for _, to := range c.Hosts {
			if from != to {
				pairs = append(pairs, Pair{from, to})
			}
		}
	}
	return pairs
}

// Measured is the pair whose speed is taken, and which any crowd gets in the way of.
func (c *Cluster) Measured() Pair { return Pair{c.Hosts[0], c.Hosts[len(c.Hosts)-1]} }

// HasRDMA reports whether any host has.
func (c *Cluster) HasRDMA() bool { return c.Hosts[0].Chosen.RDMA || c.Hosts[1].Chosen.RDMA }

// RemoveRDMA leaves every host with sockets alone.
func (c *Cluster) RemoveRDMA() {
	for _, h := range c.Hosts {
		for _, n := range h.NICs {
			n.RDMA = false
		}
	}
	if c.Mishap == NoRDMA {
		c.Mishap = NoMishap
	}
}

// SpeedUp multiplies every speed.
func (c *Cluster) SpeedUp(factor int) {
	for _, h := range c.Hosts {
		for _, n := range h.NICs {
			if n.Role != Bridge {
				n.Mbps *= factor
			}
		}
	}
	c.Queue /= time.Duration(factor)
}

func (c *Cluster) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "cluster %d: %s, %s, %s; strict ARP %v, round trip %v, loss %v%%, queues of %v, a crowd of %d, messages of %d KiB\n",
		c.Seed, c.Cabling, c.Subnets, c.Mishap, c.StrictARP, c.RoundTrip, 100*c.Loss, c.Queue, c.Crowd, c.MessageSize>>10)
	for _, h := range c.Hosts {
		for _, n := range h.NICs {
			fmt.Fprintf(&text, "  %-12v %-17v %6d Mb/s on %q", n, n.Address, n.Mbps, n.Segment)
			note := func(applies bool, what string) {
				if applies {
					text.WriteString(", " + what)
				}
			}
			note(n.Gateway.IsValid(), fmt.Sprint(n.Beyond, " via ", n.Gateway))
			note(n.RDMA, "RDMA")
			note(n.Down, "down")
			note(n == h.Chosen, "NCCL's choice")
			text.WriteByte('\n')
		}
	}
	return text.String()
}
