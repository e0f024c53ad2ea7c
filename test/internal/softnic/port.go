package softnic

// #include "fabric.h"
import "C"

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/netip"

	"github.com/stretchr/testify/require"
)

// Port is a port of a NIC.
type Port struct {
	Number int
	// Netdev is the interface that sysfs names for a RoCE port. No kernel has it, unless the test makes one.
	Netdev string

	nic    *NIC
	shared *C.struct_port
}

// Cable has the faults of which a port knows nothing. They spare traffic from the port to itself.
type Cable struct {
	// Silent loses every packet. What was lost is sent again only at the pair's timeout.
	Silent bool
	// Paused holds packets back without loss, while the pairs' timers run.
	Paused bool
	// LosesAcks delivers requests, and loses their acknowledgements.
	LosesAcks bool
	// Resolves lets address resolution through all the same, as when only RDMA's traffic class is hit.
	Resolves bool
}

// GID is an entry of a port's table. The zero value is a hole.
type GID struct {
	Addr        netip.Addr
	RoCEVersion int // 0 on InfiniBand
}

func (g GID) text() string { return netip.AddrFrom16(g.Addr.As16()).StringExpanded() }

func (n *NIC) addPort(spec PortSpec) *Port {
	h := n.host
	require.Less(h.fabric.t, len(n.Ports), C.MAX_PORTS)
	p := &Port{Number: len(n.Ports) + 1, nic: n, shared: &n.shared.ports[len(n.Ports)]}
	if !n.Profile.InfiniBand {
		p.Netdev = fmt.Sprint("rdma", h.ports)
	}
	if h.ports++; h.fabric.joined {
		return p
	}
	s := p.shared
	s.nic, s.number, s.network = n.shared, C.int(p.Number), C.int(spec.Network)
	s.down, s.infiniband, s.needs_grh = C.bool(spec.Down), C.bool(n.Profile.InfiniBand), C.bool(spec.NeedsGRH)
	s.mtu, s.pkeys[0] = uint32(bits.Len(uint(cmp.Or(spec.MTU, 4096)/256))), 0xffff
	linkLocal := netip.AddrFrom16([16]byte{0xfe, 0x80, 8: 0xb8, 0xce, 14: byte(h.index), byte(h.ports)})
	if n.Profile.InfiniBand {
		s.lid = C.uint16_t(h.index<<8 | h.ports)
		p.storeGIDs([]GID{{Addr: linkLocal}})
	} else {
		p.storeGIDs(p.entriesFor(linkLocal, netip.AddrFrom4([4]byte{10, byte(spec.Network), byte(h.index), byte(h.ports)})))
	}
	return p
}

func (p *Port) entriesFor(addresses ...netip.Addr) (table []GID) {
	for _, address := range addresses {
		if p.nic.Profile.RoCEv1 {
			table = append(table, GID{address, 1})
		}
		table = append(table, GID{address, 2})
	}
	return table
}

func (p *Port) storeGIDs(table []GID) {
	clear(p.shared.gids[:])
	for i, gid := range table {
		*as[[16]byte](&p.shared.gids[i].raw), p.shared.gids[i].roce_version = gid.Addr.As16(), C.uint8_t(gid.RoCEVersion)
	}
}

// GIDs returns the whole table.
func (p *Port) GIDs() []GID {
	table := make([]GID, C.MAX_GIDS)
	for i, entry := range p.shared.gids {
		if address := netip.AddrFrom16(*as[[16]byte](&entry.raw)); !address.IsUnspecified() {
			table[i] = GID{address.Unmap(), int(entry.roce_version)}
		}
	}
	return table
}

// LID is zero on RoCE.
func (p *Port) LID() uint16 { return uint16(p.shared.lid) }

// change tells every open context, once the port and its files have changed.
func (p *Port) change(event Event, apply, write func()) {
	unlock := p.nic.lock()
	apply()
	unlock()
	write()
	p.Raise(event)
}

// Raise sends an event of the port or its device, and changes nothing.
func (p *Port) Raise(event Event) {
	defer p.nic.lock()()
	C.nic_raise(p.nic.shared, uint32(event), C.int(p.Number))
}

// Down takes the link down. Pairs find out only by their timeouts.
func (p *Port) Down() { p.change(PortError, func() { p.shared.down = true }, p.writeState) }

// Up brings the link up.
func (p *Port) Up() { p.change(PortActive, func() { p.shared.down = false }, p.writeState) }

// SetLID is the subnet manager's doing. Packets for the old LID are lost.
func (p *Port) SetLID(lid uint16) {
	p.change(LIDChange, func() { p.shared.lid = C.uint16_t(lid) }, p.writeState)
}

// SetPartitionKey sets entry 0 or 1. Pairs of different partitions do not hear each other.
func (p *Port) SetPartitionKey(index int, key uint16) {
	p.change(PKeyChange, func() { p.shared.pkeys[index] = C.uint16_t(key) }, p.writeState)
}

// SetGIDs replaces the table.
func (p *Port) SetGIDs(table ...GID) { p.change(GIDChange, func() { p.storeGIDs(table) }, p.writeGIDs) }

// SetAddresses replaces a RoCE port's addresses, but for the link-local one.
func (p *Port) SetAddresses(addresses ...netip.Addr) {
	p.SetGIDs(p.entriesFor(append([]netip.Addr{p.GIDs()[0].Addr}, addresses...)...)...)
}

// Set replaces the faults of the port's cable. The zero Cable has none.
func (p *Port) Set(cable Cable) {
	defer p.nic.lock()()
	*as[Cable](&p.shared.cable) = cable
}
