package endpoint_test

// A fleet is a generated cluster in simulated time, with a real engine on each host.

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/endpoint/transport/memnet/timed"
	"weft/internal/control"
	"weft/internal/log"
	"weft/internal/wire"
	"weft/test/cluster/layout"
)

// cables is a cluster's links, with nothing on them.
type cables struct {
	*layout.Cluster
	clock   timed.Clock
	out, in map[*layout.NIC]*timed.Link
}

func newCables(cluster *layout.Cluster) *cables {
	c := &cables{Cluster: cluster, out: map[*layout.NIC]*timed.Link{}, in: map[*layout.NIC]*timed.Link{}}
	for _, h := range c.Hosts {
		for _, n := range h.NICs {
			c.out[n] = &timed.Link{Mbps: n.Mbps, Delay: c.RoundTrip / 2, Queue: c.Queue, Loss: c.Loss}
			c.in[n] = &timed.Link{Mbps: n.Mbps, Queue: c.Queue}
		}
	}
	return c
}

func (c *cables) ways(connection layout.Connection) (there, back timed.Way) {
	way := func(w layout.Way) timed.Way { return timed.Way{Out: c.out[w.Out], In: c.in[w.In]} }
	return way(connection.There), way(connection.Back)
}

func (c *cables) socket(connection layout.Connection) *timed.Pipe {
	there, back := c.ways(connection)
	return &timed.Pipe{Clock: &c.clock, There: there, Back: back}
}

func (c *cables) setCrowd(connections int) {
	c.in[c.Measured().To.Chosen].SetCrowd(c.clock.Now(), connections)
}

type fleet struct {
	*cables
	hosts    map[*layout.Host]*fleetHost
	nics     map[*memnet.Rail]*layout.NIC
	lastComm uint64
	// failure is the first thing that went wrong.
	failure error
}

type fleetHost struct {
	*layout.Host
	fleet     *fleet
	engine    *endpoint.Engine
	lines     []fleetLine
	reception control.Host
	sessions  map[*fleetHost]*fleetSession
	// callers do what NCCL's threads would, and report whether anything moved.
	callers []func() bool
	awake   bool
}

type fleetLine struct {
	at    time.Duration
	level log.Level
	text  string
}

func newFleet(cluster *layout.Cluster, workers int) *fleet {
	f := &fleet{cables: newCables(cluster), hosts: map[*layout.Host]*fleetHost{}, nics: map[*memnet.Rail]*layout.NIC{}}
	network := memnet.New(memnet.Options{NoCopy: true, Timing: &memnet.Timing{
		Clock: &f.clock, Ways: f.railWays, Woken: func(r *memnet.Rail) { f.hosts[f.nics[r].Host].awake = true },
	}})
	for _, host := range f.Hosts {
		h := &fleetHost{Host: host, fleet: f, sessions: map[*fleetHost]*fleetSession{}}
		f.hosts[host] = h
		h.engine = endpoint.New(endpoint.Simulated(endpoint.Config{
			Host: h.Name, Workers: workers, Failover: true,
			ConnectTimeout: 20 * time.Second, OutageTimeout: time.Minute, StallTimeout: 30 * time.Second, SilenceTimeout: 750 * time.Millisecond,
			Log:   func(level log.Level, text string) { h.lines = append(h.lines, fleetLine{f.clock.Now(), level, text}) },
			Guard: func(err error) { panic(err) },
			Channel: func(reception control.Host) control.Channel {
				h.reception = reception
				return h
			},
		}, func() time.Time { return time.Unix(1e9, 0).Add(f.clock.Now()) }), []endpoint.DeviceSpec{h.deviceOn(network)})
		for _, n := range h.NICs {
			if n.Down {
				h.tellLink(n, false)
			}
		}
	}
	f.clock.After(endpoint.Tick, f.tick)
	return f
}

// deviceOn makes NCCL's choice the device, and all else its standbys. That includes the
// bridges, as where NCCL_SOCKET_IFNAME lets them in.
func (h *fleetHost) deviceOn(network *memnet.Network) endpoint.DeviceSpec {
	spec := endpoint.DeviceSpec{Grouped: h.Chosen.RDMA}
	for _, rdma := range []bool{true, false} {
		for _, n := range h.NICs {
			switch {
			case rdma && !n.RDMA:
			case (n == h.Chosen || h.Striped && n.Role == layout.Data) && rdma == n.RDMA:
				spec.Rails = append(spec.Rails, h.newRail(network, n, rdma))
			default:
				spec.Standbys = append(spec.Standbys, h.newRail(network, n, rdma))
			}
		}
	}
	return spec
}

func rdmaName(n *layout.NIC) string { return "roce_" + n.Name }

// newRail is like one of ib's, or of tcp's.
func (h *fleetHost) newRail(network *memnet.Network, n *layout.NIC, rdma bool) *memnet.Rail {
	info := transport.RailInfo{
		Name: n.Name, Transport: "tcp", SpeedMbps: n.Mbps, CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, Streams: true,
		MaxMessage: wire.HeaderSize + 32<<10, MinPiece: 64 << 10, WriteDepth: 1,
	}
	if h.Striped {
		info.MaxPiece = info.MinPiece
	}
	if rdma {
		info = transport.RailInfo{Name: rdmaName(n), Transport: "ib/RoCE", SpeedMbps: n.Mbps, MaxMessage: 2 << 10, WriteDepth: 64, Offloads: true}
	}
	rail := network.NewRail(info)
	h.fleet.nics[rail] = n
	rail.SetAttachment(wire.Attachment{Address: n.Address, SpeedMbps: n.Mbps, MTU: 1500, DefaultRoute: n.HasDefaultRoute()})
	rail.SetEgress(func(peer netip.Addr) transport.Egress {
		switch by := n.Egress(peer); {
		case h.Holds(peer):
			return transport.Egress{Local: true}
		case by == n:
			return transport.Egress{}
		case by == nil || rdma:
			return transport.Egress{Unreachable: true}
		default:
			return transport.Egress{By: by.Name, SpeedMbps: by.Mbps, DefaultRoute: by.HasDefaultRoute()}
		}
	})
	return rail
}

func (f *fleet) railWays(from, to *memnet.Rail) (there, back timed.Way) {
	a, b := f.nics[from], f.nics[to]
	if a.Host.Holds(b.Address.Addr()) {
		f.fail(fmt.Errorf("a path from %v to %v leads to an address that %s holds itself", a, b, a.Host.Name))
	}
	if from.Info().KernelRoutes || f.Joined(a, b) {
		return f.ways(f.BoundSocket(a, b))
	}
	return there, back
}

func (h *fleetHost) tellLink(n *layout.NIC, up bool) {
	h.engine.LinkChanged(rdmaName(n), up)
	h.engine.LinkChanged(n.Name, up)
	h.awake = true
}

func (f *fleet) fail(err error) {
	if f.failure == nil && err != nil {
		f.failure = fmt.Errorf("at %v: %w", f.clock.Now(), err)
	}
}

func (f *fleet) tick() {
	for _, host := range f.Hosts {
		h := f.hosts[host]
		h.awake = h.engine.FireTimers(f.clock.Now()) || h.awake
	}
	f.clock.After(endpoint.Tick, f.tick)
}

// until lets time pass while done is false and nothing has failed.
func (f *fleet) until(limit time.Duration, done func() bool) (reached bool) {
	hosts := make([]*fleetHost, len(f.Hosts))
	for i, host := range f.Hosts {
		hosts[i] = f.hosts[host]
		hosts[i].awake = true
	}
	for end := f.clock.Now() + limit; f.failure == nil && f.clock.Now() <= end; f.clock.Step() {
		for _, h := range hosts {
			h.run()
		}
		if done() {
			return true
		}
	}
	return false
}

func (f *fleet) pass(span time.Duration) { f.until(span, never) }

// run does all that the host can without time passing.
func (h *fleetHost) run() {
	for h.awake && h.fleet.failure == nil {
		h.awake = false
		for _, step := range h.engine.Steppers() {
			for step() {
				h.awake = true
			}
		}
		for _, call := range h.callers {
			h.awake = call() || h.awake
		}
	}
}

func (f *fleet) close() (err error) {
	for _, h := range f.hosts {
		err = errors.Join(err, h.engine.Close())
	}
	return err
}

func (h *fleetHost) peer() wire.Peer {
	return wire.Peer{Host: h.Name, Address: h.NICs[0].Address.Addr()}
}

func (h *fleetHost) Handle(listener uint64) (wire.Handle, error) {
	return wire.Handle{Identity: wire.Identity{Host: h.Name}, Listener: listener, Control: netip.AddrPortFrom(h.peer().Address, 1)}, nil
}

func (h *fleetHost) Call(handle wire.Handle, handler control.Handler) (control.Conversation, error) {
	f := h.fleet
	to := f.hosts[f.Hosts[slices.IndexFunc(f.Hosts, func(other *layout.Host) bool { return other.Name == handle.Host })]]
	if h.sessions[to] == nil {
		h.openSession(to)
	}
	f.lastComm++
	h.sessions[to].handlers[f.lastComm] = handler
	return fleetConversation{h.sessions[to], f.lastComm}, nil
}

func (h *fleetHost) Close() {}

// fleetSession is one end of a control session. Each message goes over all of its connections, and is handled once.
type fleetSession struct {
	host          *fleetHost
	far           *fleetSession
	pipes         []*timed.Pipe
	handlers      map[uint64]control.Handler
	sent, handled int
}

// openSession connects over the first pair of NICs that works, and the pair that has the least in common with it.
func (h *fleetHost) openSession(to *fleetHost) {
	f := h.fleet
	near := &fleetSession{host: h, handlers: map[uint64]control.Handler{}}
	near.far = &fleetSession{host: to, far: near, handlers: map[uint64]control.Handler{}}
	h.sessions[to], to.sessions[h] = near, near.far
	var working []layout.Connection
	for _, a := range h.NICs {
		for _, b := range to.NICs {
			if c := f.BoundSocket(a, b); c.Works() {
				working = append(working, c)
			}
		}
	}
	// The real channel also dials first where the addresses say that a NIC leads.
	bent := func(c layout.Connection) int {
		return map[bool]int{true: 1}[c.Back != layout.Way{Out: c.There.In, In: c.There.Out}]
	}
	slices.SortStableFunc(working, func(a, b layout.Connection) int { return bent(a) - bent(b) })
	nicsOf := func(c layout.Connection) []*layout.NIC {
		return []*layout.NIC{c.There.Out, c.There.In, c.Back.Out, c.Back.In}
	}
	shared := func(c layout.Connection) int {
		return len(slices.DeleteFunc(nicsOf(c), func(n *layout.NIC) bool { return !slices.Contains(nicsOf(working[0]), n) }))
	}
	second := slices.MinFunc(working, func(a, b layout.Connection) int { return shared(a) - shared(b) })
	for _, c := range slices.Compact([]layout.Connection{working[0], second}) {
		near.pipes = append(near.pipes, f.socket(c))
		near.far.pipes = append(near.far.pipes, f.socket(layout.Connection{There: c.Back, Back: c.There}))
	}
}

func (s *fleetSession) handle(number int, frame []byte) {
	if number <= s.handled {
		return
	}
	s.handled, s.host.awake = number, true
	message, err := wire.ReadFrame[wire.Message](bytes.NewReader(frame), wire.MaxFrame)
	if err != nil {
		panic(err)
	}
	if handler := s.handlers[message.Comm]; handler != nil {
		handler.Handle(message)
	} else if message.Open != nil {
		s.handlers[message.Comm] = s.host.reception.Answer(fleetConversation{s, message.Comm}, message.Open)
	}
}

type fleetConversation struct {
	session *fleetSession
	comm    uint64
}

func (c fleetConversation) Send(message wire.Message) {
	s := c.session
	s.sent++
	message.Comm = c.comm
	number, frame := s.sent, wire.AppendFrame(nil, &message)
	for _, pipe := range s.pipes {
		pipe.Write(timed.Write{Size: len(frame), Arrived: func() { s.far.handle(number, frame) }})
	}
}

func (c fleetConversation) End() { delete(c.session.handlers, c.comm) }

func (c fleetConversation) Peer() wire.Peer { return c.session.far.host.peer() }
