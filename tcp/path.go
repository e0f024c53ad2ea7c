package tcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
)

// offer is what one end of a path tells the other, over the control channel.
type offer struct {
	Token   token
	Secret  sys.Secret
	Address [16]byte
	Port    uint16 // zero at the sender's end of a bulk path, which nobody dials
	Bulk    bool
}

// sharedKey names the socket that paths share.
type sharedKey struct {
	peer         sys.Secret
	trafficClass int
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
	port         uint16

	peer        offer // zero until Connect
	peerAddress netip.AddrPort
	conn        *conn // nil until there is one
	metered     atomic.Pointer[conn]
	heard       bool
}

func (l *lane) NewPath(spec transport.PathSpec) (_ transport.Path, err error) {
	p := &path{
		lane: l, id: spec.ID, token: token(sys.RandomUint64() | 1), sends: spec.Dials, isBulk: spec.Bulk,
		trafficClass: spec.TrafficClass, placer: spec.Placer, inOrder: spec.InOrder,
	}
	if !p.isBulk {
		if p.port, err = l.rail.listener.open(); err != nil {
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
	r := p.lane.rail
	raw, _ := binary.Append(nil, order, offer{p.token, r.secret, r.nic.Addr.As16(), p.port, p.isBulk}) // an offer has a fixed size
	return raw
}

func (p *path) Connect(raw []byte) error {
	r := p.lane.rail
	var peer offer
	if size, err := binary.Decode(raw, order, &peer); err != nil || size != len(raw) || peer.Token == 0 || p.sends && peer.Bulk != p.isBulk {
		return fault.Remote.Errorf("the peer's offer of a tcp path is malformed")
	}
	p.peer, p.isBulk = peer, peer.Bulk
	if p.peerAddress = netip.AddrPortFrom(netip.AddrFrom16(peer.Address).Unmap(), peer.Port); p.peerAddress.Addr().Is4() != r.nic.Addr.Is4() {
		return fmt.Errorf("%s has the address %v, of the other family; give both hosts the same NCCL_SOCKET_FAMILY", r.nic.Name, r.nic.Addr)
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
	if rank := bytes.Compare(p.lane.rail.secret[:], p.peer.Secret[:]); rank != 0 && !p.isBulk {
		return rank < 0
	}
	return p.sends
}

func (p *path) dial() error {
	l, key := p.lane, sharedKey{p.peer.Secret, p.trafficClass}
	c := l.shared[key]
	if p.isBulk || c == nil || c.isBackingOff() {
		fd, err := l.rail.dial(p)
		if err != nil {
			return err
		}
		if c, err = l.add(fd); err != nil {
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
		p.lane.rail.configure(c.fd, p)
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

func (p *path) Stats() transport.PathStats {
	if c := p.metered.Load(); c != nil {
		return c.stats()
	}
	return transport.PathStats{}
}

// Route names the port that is dialed, which is the one that a firewall must let through.
func (p *path) Route() string {
	if p.dials() {
		return "to " + p.peerAddress.String()
	}
	return "to " + netip.AddrPortFrom(p.lane.rail.nic.Addr, p.port).String()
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
