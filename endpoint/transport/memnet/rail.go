package memnet

import (
	"net/netip"
	"slices"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

// Rail is a NIC on a Network.
type Rail struct {
	network    *Network
	info       transport.RailInfo
	attachment wire.Attachment
	egress     func(netip.Addr) transport.Egress
	mute, deaf bool
	gpu        gpuWrites
	refusal    error
	queueError error
	bulkError  error
	closeError error
	lanes      int
	tamper     func(transport.Event) []transport.Event
}

// NewRail returns a rail. What info leaves out is as on a tcp interface.
func (n *Network) NewRail(info transport.RailInfo) *Rail {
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
func (r *Rail) Tamper(edit func(transport.Event) []transport.Event) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.tamper = edit
}

// RefuseMemory has the rail's registrations fail from now on.
func (r *Rail) RefuseMemory(cause error) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.refusal = cause
}

// RefuseBulkPaths has the rail's bulk paths fail to connect from now on.
func (r *Rail) RefuseBulkPaths(cause error) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.bulkError = cause
}

// FailQueue has the next of the rail's lanes that polls fail for good, and lose its events.
func (r *Rail) FailQueue(cause error) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.queueError = cause
}

// FailClose has the next close of one of the rail's paths report an error.
func (r *Rail) FailClose(cause error) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.closeError = cause
}

// OpenLanes counts the lanes that have not been closed.
func (r *Rail) OpenLanes() int {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	return r.lanes
}

// Info implements endpoint.Rail.
func (r *Rail) Info() transport.RailInfo { return r.info }

// Halt implements endpoint.Rail. A rail has no thread.
func (r *Rail) Halt() {}

// Close implements endpoint.Rail. A rail holds nothing but its regions.
func (r *Rail) Close() error { return nil }

type region struct {
	rail   *Rail
	key    uint64
	memory transport.Memory
}

// Register implements endpoint.Rail.
func (r *Rail) Register(memory transport.Memory) (transport.Region, error) {
	n := r.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if memory.GPU && !r.takesGPU() {
		panic("GPU memory was registered on " + r.info.Name + ", which takes none")
	}
	if r.refusal != nil {
		return nil, r.refusal
	}
	g := &region{rail: r, key: n.nextSerial(), memory: memory}
	if memory.GPU {
		n.onGPU = append(n.onGPU, g)
	}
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
	n.onGPU = slices.DeleteFunc(n.onGPU, func(other *region) bool { return other == g })
	return nil
}

// lane keeps events in two batches: the one being polled stays valid while the
// other fills.
type lane struct {
	rail            *Rail
	filling, polled batch
	taken           int
	armed           bool
	paths           []*path
	failure         error
	unpolled        []transport.Event // since it failed
	closed          atomic.Bool
	bell            chan struct{}
}

type batch struct {
	events   []transport.Event
	messages []byte
}

// OpenLane implements endpoint.Rail.
func (r *Rail) OpenLane() (transport.Lane, error) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.lanes++
	return &lane{rail: r, bell: make(chan struct{}, 1)}, nil
}

func (l *lane) post(event transport.Event) {
	start := len(l.filling.messages)
	l.filling.messages = append(l.filling.messages, event.Message...)
	event.Message = l.filling.messages[start:]
	if l.rail.tamper != nil {
		l.filling.events = append(l.filling.events, l.rail.tamper(event)...)
	} else {
		l.filling.events = append(l.filling.events, event)
	}
	l.wakeIfArmed()
}

func (l *lane) wakeIfArmed() {
	if timing := l.rail.network.options.Timing; timing != nil {
		timing.Woken(l.rail)
	}
	if l.armed {
		l.armed = false
		l.ring()
	}
}

func (l *lane) Poll(events []transport.Event) (int, error) {
	if l.taken == len(l.polled.events) {
		n := l.rail.network
		for i := 0; l.rail.info.Streams && i < len(l.paths); i++ {
			l.paths[i].read()
		}
		n.mu.Lock()
		l.polled, l.filling = l.filling, batch{l.polled.events[:0], l.polled.messages[:0]}
		if l.failure == nil {
			l.failure, l.rail.queueError = l.rail.queueError, nil
		}
		n.mu.Unlock()
		if l.taken = 0; l.failure != nil {
			l.unpolled, l.polled.events = append(l.unpolled, l.polled.events...), nil
			return 0, l.failure
		}
		if l.rail.info.FastPath {
			l.polled.events = slices.DeleteFunc(l.polled.events, l.takenByFastPath)
		}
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
	if timeout != transport.Forever {
		expired = time.After(timeout)
	}
	select {
	case <-l.bell:
	case <-expired:
	}
	return nil
}

func (l *lane) Wake() {
	if l.closed.Load() {
		panic("a closed lane was woken")
	}
	l.ring()
}

func (l *lane) ring() {
	select {
	case l.bell <- struct{}{}:
	default:
	}
}

func (l *lane) Close() error {
	l.rail.network.mu.Lock()
	defer l.rail.network.mu.Unlock()
	if len(l.paths) > 0 {
		panic("a lane was closed before its paths")
	}
	l.rail.lanes--
	l.closed.Store(true)
	return nil
}
