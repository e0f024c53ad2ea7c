package memnet

// A fast path in Go, so that a simulation can stop one between any two steps. It has no lock.

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
)

// FastPath takes the calls that C would.
type FastPath struct {
	path    *path
	handle  sys.FastPath
	running bool
	spec    transport.FastSpec
	state   transport.FastState
}

// FastPath returns the one that a comm names, or nil.
func (n *Network) FastPath(handle *sys.FastPath) *FastPath {
	if handle == nil {
		return nil
	}
	return n.paths[uint64(handle.Address)].fast
}

// HandedOver counts the messages that were unfinished when their fast path was stopped.
func (n *Network) HandedOver() int { return n.handedOver }

// StartFast implements transport.FastPather.
func (p *path) StartFast(spec *transport.FastSpec, state *transport.FastState) *sys.FastPath {
	if p.lane.taken < len(p.lane.polled.events) {
		return nil
	}
	p.fast = &FastPath{path: p, handle: sys.FastPath{Address: sys.Address(p.serial)}, running: true, spec: *spec, state: *state}
	return &p.fast.handle
}

// StopFast implements transport.FastPather.
func (p *path) StopFast(state *transport.FastState) error {
	*state = p.fast.state
	state.WasRunning, p.fast.running = p.fast.running, false
	p.lane.rail.network.handedOver += int(state.Taken - state.Done)
	return nil
}

// Post returns the number of a new send or receive, or zero to decline.
func (f *FastPath) Post(name uint64, data []byte, tag int32) int {
	if f == nil || !f.running {
		return 0
	}
	s := &f.state
	buffer := slices.IndexFunc(f.spec.Buffers, func(b transport.FastBuffer) bool { return b.Name == name })
	m := s.Message(s.Taken)
	if buffer < 0 || tag != s.Tag || m.Open || f.path.dials && s.Taken-s.Acked >= transport.FastUnacked {
		return 0
	}
	*m = transport.FastMessage{Seq: s.Taken, Size: uint32(len(data)), Buffer: transport.NoBuffer, Open: true}
	if len(data) > 0 {
		m.Buffer = uint8(buffer)
		m.Offset, _ = sys.Offset(f.spec.Buffers[buffer].Bytes, data)
	}
	s.Sizes[s.Taken%transport.FastUnacked] = m.Size
	s.Taken++
	return int(m.Seq%transport.FastDepth) + 1
}

// Test never polls, which it leaves to its caller.
func (f *FastPath) Test(request int) (size int, done, taken bool) {
	if f == nil || !f.running {
		return 0, false, false
	}
	f.postDue()
	m := &f.state.Messages[request-1]
	done = wire.Before(m.Seq, f.state.Done)
	m.Open = !done
	return int(m.Size), done, true
}

func (f *FastPath) postDue() {
	for s := &f.state; s.Posted != s.Taken; s.Posted++ {
		if f.path.dials && !f.write(s.Message(s.Posted)) || !f.path.dials && !f.grant(s.Message(s.Posted)) {
			return
		}
	}
}

func (f *FastPath) write(m *transport.FastMessage) (posted bool) {
	s, grant := &f.state, f.state.Grant(m.Seq)
	k := packet{isWrite: true, byFastPath: true, target: wire.Target{Address: grant.Address, Key: uint64(grant.Key)}, notice: wire.NewPieceID(grant.Buffer, 0, true)}
	if m.Size > 0 {
		k.data = f.spec.Buffers[m.Buffer].Bytes[m.Offset:][:m.Size]
	}
	if posted = s.Posted != s.Granted && f.path.launch(k) == nil; posted {
		s.Bytes += uint64(m.Size)
	}
	return posted
}

func (f *FastPath) grant(m *transport.FastMessage) (posted bool) {
	s := &f.state
	grant := wire.Grant{Key: wire.Key{Tag: s.Tag, Seq: m.Seq}, Size: m.Size, Buffer: uint8(m.Seq) + s.NameShift}
	if m.Size > 0 {
		grant.Targets[0] = f.spec.Buffers[m.Buffer].Region.Target()
		grant.Targets[0].Address += m.Offset
	}
	ack := wire.AckMsg{Received: s.Received, Released: s.Released, Targets: 1, Grants: []wire.Grant{grant}}
	for seq := s.Acked; seq != s.Done; seq++ {
		ack.Done = append(ack.Done, wire.Key{Tag: s.Tag, Seq: seq})
	}
	if posted = f.path.launch(packet{data: ack.Encode(make([]byte, ack.Room())), byFastPath: true}) == nil; posted {
		s.Acked = s.Done
	}
	return posted
}

// takenByFastPath stops the fast path of an event that is left to the engine.
func (l *lane) takenByFastPath(event transport.Event) bool {
	i := slices.IndexFunc(l.paths, func(p *path) bool { return p.id == event.Path && p.fast != nil && p.fast.running })
	if i < 0 {
		return false
	}
	f := l.paths[i].fast
	if f.running = f.take(&event); f.running {
		f.state.Heard = true
		f.postDue()
	}
	return f.running
}

func (f *FastPath) take(event *transport.Event) bool {
	s := &f.state
	switch {
	case event.Kind == transport.Received && f.path.dials:
		return f.takeAck(event.Message)
	case event.Kind == transport.Landed && s.Done != s.Posted && event.Piece == wire.NewPieceID(uint8(s.Done)+s.NameShift, 0, true):
		s.Message(s.Done).Size, s.Bytes = uint32(event.Length), s.Bytes+uint64(event.Length)
	case event.Kind != transport.Confirmed:
		return false
	}
	s.Done++
	return true
}

func (f *FastPath) takeAck(message []byte) bool {
	var ack wire.AckMsg
	s := f.state // which changes only if all of the message fits
	fits := ack.Decode(message) == nil
	for _, key := range ack.Done {
		fits = fits && key == wire.Key{Tag: s.Tag, Seq: s.Acked} && s.Acked != s.Posted
		s.Acked++
	}
	for _, g := range ack.Grants {
		fits = fits && g.Key == wire.Key{Tag: s.Tag, Seq: s.Granted} && s.Granted-s.Posted < transport.FastDepth
		*s.Grant(s.Granted) = transport.FastGrant{Address: g.Targets[0].Address, Key: uint32(g.Targets[0].Key), Size: g.Size, Buffer: g.Buffer}
		s.Granted++
	}
	if fits {
		f.state = s
	}
	return fits
}
