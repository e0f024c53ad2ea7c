package shared

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// maxSending bounds the slots that one path holds while its peer does not poll.
const maxSending = 32

// path is one end of a connection between two endpoints.
type path struct {
	lane          *lane
	lock          sync.Locker // the lane's, for as long as the path is open
	id            transport.PathID
	dials         bool
	offer         []byte
	local, remote address
	peer          libfabric.Peer
	route         string
	connected     bool
	// failure is why the path carries no more: it is down or closed.
	failure error
	// exposed says that the peer may still be writing when the path closes.
	exposed bool
	// stuck says that only the end of the endpoint can fence it.
	stuck bool

	messagesSent uint32
	inbox        inbox
	sending      int // messages that the provider has
	borrowed     int // operations on the engine's memory

	piecesSent, piecesArrived uint32
	sentFin, gotFin           bool
	piecesDue                 uint32 // from the peer's fin
}

func (l *lane) NewPath(spec transport.PathSpec) (transport.Path, error) {
	l.lock.Lock()
	defer l.lock.Unlock()
	p := &path{lane: l, lock: l.lock, id: spec.ID, dials: spec.Dials, route: "to " + spec.PeerHost}
	if err := p.replaceCondemned(); err != nil || l.broken != nil {
		return nil, cmp.Or(err, l.broken)
	}
	if len(l.paths) == math.MaxUint16 {
		return nil, fault.Usage.Errorf("%s carries %d data connections already, which is the limit", l.rail.desc.Name, len(l.paths))
	}
	for l.lastSerial++; shortID(l.lastSerial) == 0 || l.paths[shortID(l.lastSerial)] != nil; {
		l.lastSerial++
	}
	p.local = address{l.secret, l.lastSerial}
	p.offer, _ = binary.Append(nil, order, p.local) // an address has a fixed size
	p.offer = append(p.offer, l.ep.Name...)
	l.paths[shortID(p.local.Path)] = p
	l.hasPaths.Store(true)
	l.markActive()
	l.Wake()
	if l.rail.provider.BlocksToConnect {
		return greetingPath{p}, nil
	}
	return p, nil
}

func (p *path) Offer() []byte { return p.offer }

func readOffer(offer []byte) (remote address, name []byte, err error) {
	used, err := binary.Decode(offer, order, &remote)
	name = offer[used:]
	if err != nil || shortID(remote.Path) == 0 || len(name) == 0 || len(name) > libfabric.MaxName {
		return address{}, nil, fault.Remote.Errorf("the peer's offer of a path on a shared endpoint is malformed")
	}
	return remote, name, nil
}

func (p *path) Connect(offer []byte) error {
	if p.failure != nil {
		return p.failure
	}
	remote, name, err := readOffer(offer)
	if err != nil {
		return err
	}
	p.remote = remote
	l := p.lane
	if p.peer, err = l.ep.Insert(name); err != nil {
		return err
	}
	p.connected, p.route = true, "to "+l.ep.FormatName(name)
	if p.dials {
		p.emit(transport.Event{Kind: transport.Up}, nil)
		l.Wake()
	}
	return nil
}

func (p *path) Route() string { return p.route }

func (p *path) Send(id transport.OpID, message []byte, _ transport.Region) error {
	switch {
	case p.failure != nil:
		return p.failure
	case p.sending >= maxSending:
		return transport.ErrBusy
	case len(message) > p.lane.rail.desc.MaxMessage:
		return fault.Internal.Errorf("a message of %d bytes is too long for %s", len(message), p.lane.rail.desc.Name)
	}
	op, err := p.compose(sendMessage, header{kind: messageHeader, number: p.messagesSent}, message)
	if err != nil {
		return err
	}
	op.id = id
	if err = p.lane.postOrBusy(op); err == nil {
		p.messagesSent++
	}
	return err
}

func (p *path) compose(kind operationKind, h header, body []byte) (*operation, error) {
	op, err := p.lane.newMessage(kind, p)
	if err != nil {
		return nil, err
	}
	h.to = p.remote
	h.put(op.memory)
	op.tagOrData, op.memory = messageTag, op.memory[:headerSize+copy(op.memory[headerSize:], body)]
	return op, nil
}

func (p *path) Write(id transport.OpID, data []byte, in transport.Region, target wire.Target, piece wire.PieceID) error {
	l := p.lane
	switch {
	case p.failure != nil:
		return p.failure
	case l.rail.tagged:
		from, _ := in.(*region) // an empty piece has none
		return p.sendPiece(id, data, from, header{to: p.remote, kind: pieceHeader, piece: piece, length: uint32(len(data)), target: target})
	}
	kind := writePiece
	if l.rail.confirms {
		kind = writePlain
	}
	op, err := l.newOperation(kind, p)
	if err != nil {
		return err
	}
	op.id, op.memory, op.region, op.target, op.piece = id, data, in.(*region), target, piece
	op.tagOrData = l.rail.packData(p.remote.Path, piece, len(data))
	if err = l.postOrBusy(op); err == nil {
		p.piecesSent++
	}
	return err
}

// confirm follows a write without CQ data that has completed. Sent any sooner, it could
// cross a new connection after the write was lost with the old one. A closed path
// confirms too, as the peer's fence counts pieces.
func (p *path) confirm(write *operation) {
	op, err := p.compose(sendConfirmation, header{kind: confirmHeader, piece: write.piece, length: uint32(len(write.memory))}, nil)
	if err == nil {
		op.id = write.id
		err = p.lane.postOrQueue(op)
	}
	if err != nil {
		p.fail(err)
	}
}

// emit queues an event for the engine, which gets none after Down.
func (p *path) emit(event transport.Event, buffer *slot) {
	if p == nil {
		return
	}
	if p.failure != nil {
		releaseSlot(buffer)
		return
	}
	event.Path = p.id
	p.lane.events = append(p.lane.events, pendingEvent{event, buffer})
}

// fail takes the path down. A nil path is that of an operation with none.
func (p *path) fail(cause error) {
	if p != nil && p.failure == nil {
		p.emit(transport.Event{Kind: transport.Down, Err: cause}, nil)
		p.failure = cause
	}
}

func protocolError(format string, args ...any) error {
	return fault.Remote.Errorf("the peer or the provider broke the protocol: %w", fmt.Errorf(format, args...))
}
