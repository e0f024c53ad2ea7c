package memnet

import (
	"time"

	"weft/endpoint"
	"weft/internal/wire"
)

// Rail is a NIC on a Network.
type Rail struct {
	network    *Network
	info       endpoint.RailInfo
	mute, deaf bool
	flushes    int
	tamper     func(endpoint.Event) []endpoint.Event
}

// NewRail returns a rail. What info leaves out is as on a tcp interface.
func (n *Network) NewRail(info endpoint.RailInfo) *Rail {
	if info.Transport == "" {
		info.Transport = "memory"
	}
	if info.MaxMessage == 0 {
		info.MaxMessage = wire.HeaderSize + wire.MaxSmall
	}
	info.WriteDepth = max(info.WriteDepth, 1)
	return &Rail{network: n, info: info}
}

// Silence holds back, on a stepped network, what the rail sends or what is sent
// to it. Nobody is told, and it arrives late once the silence is lifted.
func (r *Rail) Silence(outgoing, incoming bool) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.mute, r.deaf = outgoing, incoming
}

// Tamper has each of the rail's events replaced by what edit returns.
func (r *Rail) Tamper(edit func(endpoint.Event) []endpoint.Event) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.tamper = edit
}

// Flushes counts the reads that have flushed GPU memory through the rail.
func (r *Rail) Flushes() int {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	return r.flushes
}

// Info implements endpoint.Rail.
func (r *Rail) Info() endpoint.RailInfo { return r.info }

// Halt implements endpoint.Rail. A rail has no thread.
func (r *Rail) Halt() {}

// Close implements endpoint.Rail. A rail holds nothing but its regions.
func (r *Rail) Close() error { return nil }

type region struct {
	rail   *Rail
	key    uint64
	memory []byte
}

// Register implements endpoint.Rail.
func (r *Rail) Register(memory endpoint.Memory) (endpoint.Region, error) {
	n := r.network
	n.mu.Lock()
	defer n.mu.Unlock()
	g := &region{rail: r, key: n.nextSerial(), memory: memory.Bytes}
	if memory.Writable {
		n.regions[g.key] = g
		n.opened++
	}
	return g, nil
}

func (g *region) Target() wire.Target { return wire.Target{Key: g.key} }

func (g *region) Close() error {
	n := g.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.regions, g.key)
	return nil
}

// lane keeps events in two batches: the one being polled stays valid while the
// other fills.
type lane struct {
	rail            *Rail
	filling, polled batch
	taken           int
	armed           bool
	bell            chan struct{}
}

type batch struct {
	events   []endpoint.Event
	messages []byte
}

// OpenLane implements endpoint.Rail.
func (r *Rail) OpenLane() (endpoint.Lane, error) {
	return &lane{rail: r, bell: make(chan struct{}, 1)}, nil
}

func (l *lane) post(event endpoint.Event) {
	start := len(l.filling.messages)
	l.filling.messages = append(l.filling.messages, event.Message...)
	event.Message = l.filling.messages[start:]
	if l.rail.tamper != nil {
		l.filling.events = append(l.filling.events, l.rail.tamper(event)...)
	} else {
		l.filling.events = append(l.filling.events, event)
	}
	if l.armed {
		l.armed = false
		l.Wake()
	}
}

func (l *lane) Poll(events []endpoint.Event) (int, error) {
	if l.taken == len(l.polled.events) {
		n := l.rail.network
		n.mu.Lock()
		l.polled, l.filling = l.filling, batch{l.polled.events[:0], l.polled.messages[:0]}
		n.mu.Unlock()
		l.taken = 0
	}
	count := copy(events, l.polled.events[l.taken:])
	l.taken += count
	return count, nil
}

func (l *lane) Arm() error {
	l.rail.network.mu.Lock()
	defer l.rail.network.mu.Unlock()
	l.armed = true
	return nil
}

func (l *lane) Wait(timeout time.Duration) error {
	var expired <-chan time.Time
	if timeout != endpoint.Forever {
		expired = time.After(timeout)
	}
	select {
	case <-l.bell:
	case <-expired:
	}
	return nil
}

func (l *lane) Wake() {
	select {
	case l.bell <- struct{}{}:
	default:
	}
}

func (l *lane) Close() error { return nil }

type loop struct {
	lane *lane
	id   endpoint.PathID
}

func (l *lane) NewLoop(id endpoint.PathID) (endpoint.Loop, error) { return loop{l, id}, nil }

func (o loop) Read(op endpoint.OpID, _ []byte, _ endpoint.Region) error {
	r := o.lane.rail
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.flushes++
	o.lane.post(endpoint.Event{Kind: endpoint.Completed, Path: o.id, Op: op})
	return nil
}

func (o loop) Close() error { return nil }
