package ofi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// offer is what the ends of a path exchange. The dialer fills in only
// its ID.
type offer struct {
	ID      transport.PathID
	Address [16]byte
	Port    uint16
	Token   sys.Secret
}

// path is one connected endpoint.
type path struct {
	lane       *lane
	id, peerID transport.PathID
	dials      bool
	isDialing  bool
	closed     bool
	address    netip.AddrPort // the listener's
	token      sys.Secret
	ep         *libfabric.Endpoint // nil until there is a connection
	losses     atomic.Pointer[losses]
}

func (l *lane) NewPath(spec transport.PathSpec) (transport.Path, error) {
	p, nic := &path{lane: l, id: spec.ID, dials: spec.Dials}, l.rail.nic.Now()
	if !nic.Addr.IsValid() {
		return nil, fmt.Errorf("%s has no IP address", nic.Name)
	}
	if !p.dials {
		var err error
		if p.address, err = l.rail.listener.address(nic); err != nil {
			return nil, err
		}
		p.token = sys.NewSecret()
	}
	l.paths[p.id] = p
	return p, nil
}

func (p *path) Offer() []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, // an offer has a fixed size
		offer{ID: p.id, Address: p.address.Addr().As16(), Port: p.address.Port(), Token: p.token})
	return raw
}

func (p *path) Connect(raw []byte) error {
	var peer offer
	if _, err := binary.Decode(raw, binary.LittleEndian, &peer); err != nil || peer.ID >= 1<<transport.PathIDBits {
		return fault.Remote.Errorf("the peer's offer of a tcp path is malformed")
	}
	p.peerID = peer.ID
	if !p.dials {
		p.lane.rail.listener.expect(p)
		return nil
	}
	nic := p.lane.rail.nic.Now()
	p.address = netip.AddrPortFrom(netip.AddrFrom16(peer.Address).Unmap(), peer.Port)
	if p.address.Addr().Is4() != nic.Addr.Is4() {
		return fmt.Errorf("%s has the address %v, of the other family; give both hosts the same NCCL_SOCKET_FAMILY", nic.Name, nic.Addr)
	}
	var err error
	if p.ep, err = p.lane.domain.Dial(nic.Addr, p.address, nic.Index, peer.Token[:], libfabric.Context(p.id)); err != nil {
		return err
	}
	p.isDialing = true
	p.lane.dialing++
	return nil
}

func (p *path) accept(a arrival) (err error) {
	switch {
	case a.err != nil:
		return a.err
	case p.closed:
		a.passive.Reject(a.request)
		return nil
	}
	p.ep, err = p.lane.domain.Accept(a.passive, a.request, libfabric.Context(p.id))
	return err
}

func (p *path) stopDialing() (was bool) {
	if was = p.isDialing; was {
		p.isDialing = false
		p.lane.dialing--
	}
	return was
}

func (p *path) Send(op transport.OpID, message []byte, _ transport.Region) error {
	return posted(p.ep.Send(message, packData(p.peerID, 0, 0), packContext(p.id, op)))
}

func (p *path) Write(op transport.OpID, data []byte, _ transport.Region, target wire.Target, piece wire.PieceID) error {
	write := (*libfabric.Endpoint).Write
	if p.lane.rail.stripeDepth > 0 {
		write = (*libfabric.Endpoint).Deliver
	}
	return posted(write(p.ep, data, packData(p.peerID, piece, len(data)), target.Address, target.Key, packContext(p.id, op)))
}

func posted(err error) error {
	if errors.Is(err, libfabric.ErrAgain) {
		return transport.ErrBusy
	}
	return err
}

func (p *path) Route() string { return "to " + p.address.String() }

func (p *path) Close() error {
	p.closed = true
	p.stopDialing()
	delete(p.lane.paths, p.id)
	if p.ep != nil {
		return p.ep.Close()
	}
	p.lane.rail.listener.forget(p)
	return nil
}
