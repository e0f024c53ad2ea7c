package memnet

import (
	"encoding/binary"
	"errors"
	"slices"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet/timed"
	"weft/internal/wire"
)

// steppedRoom is small, so that the engine meets ErrBusy.
const steppedRoom = 6

type path struct {
	lane           *lane
	id             transport.PathID
	serial         uint64
	dials, bulk    bool
	peer           *path
	closed, broken bool

	air    []packet
	flying bool
	pipe   *timed.Pipe

	placer  transport.Placer
	placing wire.Piece
	inbox   inbox

	expected []expectation
	fast     *FastPath // the last to start
}

type packet struct {
	op         transport.OpID
	data       []byte
	isWrite    bool
	target     wire.Target
	notice     wire.PieceID
	landed     int
	taken      bool // by the other end
	isAck      bool // from a NIC, for op
	byFastPath bool
	placed     wire.Piece // of a piece that the receiver places
}

func (l *lane) NewPath(spec transport.PathSpec) (transport.Path, error) {
	n := l.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &path{lane: l, id: spec.ID, serial: n.nextSerial(), dials: spec.Dials, bulk: spec.Bulk, placer: spec.Placer}
	n.paths[p.serial] = p
	l.paths = append(l.paths, p)
	return p, nil
}

func (p *path) Offer() []byte { return binary.LittleEndian.AppendUint64(nil, p.serial) }

func (p *path) Connect(offer []byte) error {
	n := p.lane.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.peer = n.paths[binary.LittleEndian.Uint64(offer)]; p.peer == nil {
		return errors.New("the other end is closed")
	}
	if ours, theirs := p.lane.rail.info, p.peer.lane.rail.info; ours.Transport != theirs.Transport {
		panic("a path joins " + ours.Name + " and " + theirs.Name + ", which differ in transport")
	}
	if p.bulk && p.lane.rail.bulkError != nil {
		return p.lane.rail.bulkError
	}
	if timing := n.options.Timing; timing != nil {
		p.layPipe(timing)
	} else if p.dials {
		p.comeUp()
	}
	return nil
}

func (p *path) comeUp() { p.lane.post(transport.Event{Kind: transport.Up, Path: p.id}) }

func (p *path) fail(cause error) {
	p.lane.post(transport.Event{Kind: transport.Down, Path: p.id, Err: cause})
	p.broken = true
}

func (p *path) Send(op transport.OpID, message []byte, _ transport.Region) error {
	return p.launch(packet{op: op, data: message})
}

func (p *path) Write(op transport.OpID, data []byte, _ transport.Region, target wire.Target, notice wire.PieceID) error {
	return p.launch(packet{op: op, data: data, isWrite: true, target: target, notice: notice})
}

func (p *path) launch(k packet) error {
	n := p.lane.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p.lane.rail.touch(k.data)
	switch {
	case p.broken:
		return nil
	case p.pipe != nil:
		p.launchTimed(k)
		return nil
	case !n.options.Stepped:
		p.arrive(&k, len(k.data))
		p.acknowledged(&k)
		return nil
	case len(p.air) >= steppedRoom:
		return transport.ErrBusy
	}
	// A socket completes what it has copied, long before that arrives.
	if k.data = slices.Clone(k.data); p.completesEarly() {
		p.complete(&k)
	}
	p.fly(k)
	return nil
}

func (p *path) fly(k packet) {
	n := p.lane.rail.network
	if p.air = append(p.air, k); !p.flying {
		p.flying, n.flights = true, append(n.flights, p)
	}
}

// advance moves one packet on. Messages keep their order; writes need not, unless there may be a fast path.
func (p *path) advance(choose func(int) int) {
	i := choose(len(p.air))
	if !p.air[i].isWrite || p.lane.rail.info.FastPath {
		i = 0
	}
	k := &p.air[i]
	if k.isAck {
		p.peer.complete(k)
		p.air = slices.Delete(p.air, i, i+1)
		return
	}
	upTo := len(k.data)
	if k.isWrite && k.landed == 0 && upTo > 1 && choose(2) == 0 {
		upTo /= 2
	}
	if p.arrive(k, upTo); upTo == len(k.data) {
		if !p.completesEarly() {
			p.acknowledge(k)
		}
		p.air = slices.Delete(p.air, i, i+1)
	}
}

func (p *path) complete(k *packet) {
	switch {
	case p.closed || p.broken:
	case !k.byFastPath:
		p.lane.post(transport.Event{Kind: transport.Completed, Path: p.id, Op: k.op})
	case p.dials:
		p.lane.post(transport.Event{Kind: transport.Confirmed, Path: p.id})
	}
}

func (p *path) arrive(k *packet, upTo int) {
	n, to := p.lane.rail.network, p.peer
	if to.placer != nil {
		to.enqueue(k)
		return
	}
	event := transport.Event{Kind: transport.Received, Path: to.id, Message: k.data}
	if k.isWrite && (!to.closed || n.options.NoFence) {
		g := n.regions[k.target.Key]
		event = transport.Event{Kind: transport.Landed, Path: to.id, Piece: k.notice, Length: len(k.data)}
		switch {
		case len(k.data) == 0 && p.lane.rail.info.GrantsAll(): // a NIC checks no key for it
		case g == nil || g.rail != to.lane.rail || k.target.Address+uint64(len(k.data)) > uint64(len(g.memory.Bytes)) || len(k.data) == 0:
			event = transport.Event{Kind: transport.Down, Path: to.id, Err: errors.New("a write was empty, or went outside registered memory")}
		case !n.options.NoCopy:
			placed := g.memory.Bytes[k.target.Address:][k.landed:upTo]
			if copy(placed, k.data[k.landed:]); g.memory.GPU && !to.closed {
				g.rail.gpu.add(to, placed, g.memory.Strict)
			}
		}
	}
	if k.landed = upTo; upTo == len(k.data) && !to.closed && !to.broken {
		if k.taken = event.Kind != transport.Down; event.Kind == transport.Landed {
			to.meetExpectation(k.notice)
		}
		to.lane.post(event)
	}
}

func (p *path) Route() string { return "from " + p.lane.rail.info.Name }

func (p *path) Close() error {
	n := p.lane.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.closed = true; p.pipe != nil {
		p.pipe.Close()
	}
	p.lane.paths = slices.DeleteFunc(p.lane.paths, func(other *path) bool { return other == p })
	p.lane.rail.gpu.fence(p)
	delete(n.paths, p.serial)
	err := p.lane.rail.closeError
	p.lane.rail.closeError = nil
	return err
}
