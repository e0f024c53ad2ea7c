package tcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
)

// sharedKey names the socket that paths share.
type sharedKey struct {
	peer         sys.Secret
	trafficClass int
	from, to     netip.Addr
}

// path is one end of a path.
type path struct {
	lane         *lane
	id           transport.PathID
	token        token
	sends        bool
	isBulk       bool
	trafficClass int
	placer       transport.Placer
	inOrder      bool
	// nic is the interface as it was when the path was made.
	nic   netif.Interface
	ports netif.Ports

	peer      offer // zero until Connect
	peerPorts netif.Ports
	conn      *conn // nil until there is one
	metered   atomic.Pointer[conn]
	heard     bool
}

func (l *lane) NewPath(spec transport.PathSpec) (_ transport.Path, err error) {
	p := &path{
		lane: l, id: spec.ID, token: token(sys.RandomUint64() | 1), sends: spec.Dials, isBulk: spec.Bulk,
		trafficClass: spec.TrafficClass, placer: spec.Placer, inOrder: spec.InOrder, nic: l.rail.nic.Now(),
	}
	if !p.nic.Addr.IsValid() {
		return nil, fmt.Errorf("%s has no IP address", p.nic.Name)
	}
	p.ports = netif.Ports{Plain: netip.AddrPortFrom(p.nic.Addr, 0), Sharing: p.nic.Sharing()}
	if !p.isBulk {
		if p.ports, err = l.rail.listener.open(p.nic, p.ports.Sharing, netif.Apart); err != nil {
			return nil, err
		}
	}
	if p.sends && !p.isBulk {
		l.rail.listener.shareOn(l) // the receiver may dial before its answer has come
	}
	l.paths[p.token] = p
	return p, nil
}

func (p *path) Offer() []byte {
	raw, _ := binary.Append(nil, order, offer{ // an offer has a fixed size
		Token: p.token, Secret: p.lane.rail.secret, Bulk: p.isBulk,
		Plain: pack(p.ports.Plain), LinkLocal: pack(p.ports.LinkLocal), Bound: p.ports.Bound, Sharing: p.ports.Sharing,
	})
	return raw
}

func (p *path) Connect(raw []byte) (err error) {
	r := p.lane.rail
	var peer offer
	if size, err := binary.Decode(raw, order, &peer); err != nil || size != len(raw) || peer.Token == 0 || p.sends && peer.Bulk != p.isBulk {
		return fault.Remote.Errorf("the peer's offer of a tcp path is malformed")
	}
	p.peer, p.peerPorts, p.isBulk = peer, peer.ports(), peer.Bulk
	if p.peerPorts.Plain.Addr().Is4() != p.nic.Addr.Is4() {
		return fmt.Errorf("%s has the address %v, of the other family; give both hosts the same NCCL_SOCKET_FAMILY", p.nic.Name, p.nic.Addr)
	}
	if !p.sends && !p.dials() && peer.Sharing != netif.Apart { // the answer has yet to be given
		if p.ports, err = r.listener.open(p.nic, p.ports.Sharing, peer.Sharing); err != nil {
			return err
		}
	}
	switch {
	case p.conn != nil:
		p.start()
	case p.dials():
		return p.dial()
	default:
		r.listener.expect(p)
	}
	return nil
}

// dials reports whether this end makes the connection.
func (p *path) dials() bool {
	rank, isApart := bytes.Compare(p.lane.rail.secret[:], p.peer.Secret[:]), p.ports.Sharing == netif.Apart
	switch {
	case p.isBulk || rank == 0:
		return p.sends
	case isApart != (p.peer.Sharing == netif.Apart):
		return isApart // only the other end is sure to have opened all of its ports
	}
	return rank < 0
}

func (p *path) dial() (err error) {
	l, key := p.lane, sharedKey{p.peer.Secret, p.trafficClass, p.nic.Addr, p.peerPorts.Plain.Addr()}
	c := l.shared[key]
	if p.isBulk || c == nil || c.isBackingOff() {
		if c, err = l.dial(p); err != nil {
			return err
		}
		if c.dialed = true; p.isBulk {
			c.out = appendHello(c.out, p.peer.Secret, p.peer.Token)
		} else {
			c.out, c.key, l.shared[key] = appendHello(c.out, p.peer.Secret, 0), key, c
		}
	}
	if p.attach(c); !p.isBulk {
		c.out = appendAttach(c.out, p.peer.Token)
	}
	c.flush()
	return nil
}

// attach gives the path its connection.
func (p *path) attach(c *conn) {
	p.conn = c
	if p.metered.Store(c); p.isBulk {
		c.bulk = p
	} else if c.sharers++; c.sharers == 1 && !c.dialed {
		setKeepAlive(c.fd, false)
	}
	if !c.dialed {
		p.lane.rail.listener.forget(p)
	}
	if p.peer.Token != 0 {
		p.start()
	}
}

// start follows both Connect and attach, in either order.
func (p *path) start() {
	if c := p.conn; !c.dialed && !c.configured {
		c.configured = true
		if p.lane.rail.configure(c.fd, p); p.nic.CanBind(p.peerPorts.Plain.Addr()) {
			_ = unix.BindToDevice(int(c.fd), p.nic.Name) // before Linux 5.7 it takes a privilege
		}
	}
	if p.sends {
		p.lane.emit(transport.Event{Kind: transport.Up, Path: p.id})
	}
}

func (p *path) down(cause error) {
	p.lane.emit(transport.Event{Kind: transport.Down, Path: p.id, Err: cause})
}

func (p *path) Send(op transport.OpID, message []byte, _ transport.Region) error {
	c := p.conn
	if c.out = appendMessage(c.out, p.peer.Token, message); len(c.out) >= batchSize {
		c.flush()
	}
	p.lane.emit(transport.Event{Kind: transport.Completed, Path: p.id, Op: op})
	return nil
}

func (p *path) Write(transport.OpID, []byte, transport.Region, wire.Target, wire.PieceID) error {
	return errors.ErrUnsupported
}

func (p *path) Stream(op transport.OpID, piece *wire.Piece, data []byte) error {
	c := p.conn
	if c.piece != nil {
		return transport.ErrBusy
	}
	c.out = appendPiece(c.out, p.peer.Token, piece)
	c.piece, c.pieceAt, c.pieceOp = data, len(c.out), op
	return nil
}

// Submit reports a failure by a Down event, as it concerns all paths of the socket.
func (p *path) Submit() error {
	p.conn.flush()
	return nil
}

func (p *path) Resume() {
	p.conn.paused = false
	p.lane.activate(p.conn)
	p.lane.notify()
}

func (p *path) Stats() transport.PathStats { return p.metered.Load().stats() }

// Route names the port that is dialed, which is the one that a firewall must let through.
func (p *path) Route() string {
	if p.dials() {
		return "to " + p.peerPorts.Plain.String()
	}
	return "to " + p.ports.Plain.String()
}

func (p *path) Close() error {
	delete(p.lane.paths, p.token)
	switch c := p.conn; {
	case c == nil:
		p.lane.rail.listener.forget(p)
		return nil
	case p.isBulk:
		return c.close()
	default:
		if !p.heard { // the socket may be dead in a way that TCP does not show at this end
			p.lane.stopSharing(c)
		}
		return c.leave()
	}
}
