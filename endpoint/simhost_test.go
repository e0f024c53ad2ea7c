package endpoint_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/control"
	"weft/internal/log"
	"weft/internal/wire"
)

// simHost is one process of a simulation, and its end of the control channel.
type simHost struct {
	name     string
	engine   *endpoint.Engine
	rails    []*memnet.Rail
	standbys []*memnet.Rail // those of rails, less the fallbacks
	peer     *simHost
	running  time.Duration
	stopped  bool
	warnings []string
	alerts   []string
	// edit changes each control message on its way here.
	edit func(*wire.Message)

	reception control.Host
	handlers  map[uint64]control.Handler
	inbox     [][]byte // frames on their way here
	lastComm  uint64
}

// shape says what a simulated host has.
type shape struct {
	rail                           transport.RailInfo
	deviceRails, standbys, workers int
	far                            int // how many of the standbys, the last ones, are far from the GPU
	roundTrip                      time.Duration
	noFailover, grouped            bool
	// fallbacks follow the standbys, and are in no device. They are like TCP behind RDMA.
	fallbacks int
	// noRDMA makes the device's rails and the standbys like the fallbacks.
	noRDMA bool
}

const fallbackTransport = "fallback"

func (s shape) fallbackRail() transport.RailInfo {
	return transport.RailInfo{
		Transport: fallbackTransport, CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, Streams: true,
		MaxMessage: s.rail.MaxMessage, MinPiece: s.rail.MinPiece, MaxPiece: s.rail.MaxPiece, WriteDepth: s.rail.WriteDepth,
	}
}

const (
	simOutage = 10 * time.Second
	simStall  = 30 * time.Second
)

func newSimHost(name string, network *memnet.Network, s shape, clock func() time.Time) *simHost {
	h := &simHost{name: name, handlers: map[uint64]control.Handler{}}
	devices := make([]endpoint.DeviceSpec, 1+s.standbys)
	if s.noRDMA {
		s.rail = s.fallbackRail()
	}
	for i := range s.deviceRails + s.standbys {
		s.rail.Name = fmt.Sprintf("%s%d", name, i)
		rail, device := network.NewRail(s.rail), max(i-s.deviceRails+1, 0)
		h.rails, devices[device].Rails = append(h.rails, rail), append(devices[device].Rails, rail)
		if device > 0 && !s.noFailover {
			devices[0].Standbys = append(devices[0].Standbys, rail)
		}
		if device > s.standbys-s.far {
			devices[0].Far = append(devices[0].Far, rail)
		}
	}
	h.standbys = h.rails[s.deviceRails:]
	for range s.fallbacks {
		info := s.fallbackRail()
		info.Name = fmt.Sprintf("%s%d", name, len(h.rails))
		rail := network.NewRail(info)
		h.rails, devices[0].Standbys = append(h.rails, rail), append(devices[0].Standbys, rail)
	}
	devices[0].Grouped = s.grouped
	h.engine = endpoint.New(endpoint.Simulated(endpoint.Config{
		Host: name, Workers: s.workers, Failover: !s.noFailover,
		ConnectTimeout: simOutage, OutageTimeout: simOutage, StallTimeout: simStall, SilenceTimeout: 750 * time.Millisecond,
		Log:   func(_ log.Level, line string) { h.warnings = append(h.warnings, line) },
		Alert: func(_ log.Level, _, line string) { h.alerts = append(h.alerts, line) },
		Guard: func(err error) { panic(err) },
		Channel: func(reception control.Host) control.Channel {
			h.reception = reception
			return h
		},
	}, clock), devices)
	return h
}

func (h *simHost) device() *endpoint.Device { return h.engine.Devices()[0] }

func (h *simHost) setLink(rail int, up bool) {
	h.rails[rail].Silence(!up, !up)
	h.engine.LinkChanged(h.rails[rail].Info().Name, up)
}

func (h *simHost) Handle(listener uint64) (wire.Handle, error) {
	return wire.Handle{
		Identity: wire.Identity{Host: h.name}, Listener: listener, Control: netip.MustParseAddrPort("192.0.2.1:1"),
	}, nil
}

func (h *simHost) Call(_ wire.Handle, handler control.Handler) (control.Conversation, error) {
	h.lastComm++
	h.handlers[h.lastComm] = handler
	return simConversation{h, h.lastComm}, nil
}

func (h *simHost) Close() {}

// kill ends the process without a word.
func (h *simHost) kill() {
	h.stopped, h.peer.inbox = true, nil
	for _, handler := range h.peer.handlers {
		handler.HandleLoss(errors.New("the peer was killed"))
	}
}

// handleControl delivers one control message, through the real encoding.
func (h *simHost) handleControl() bool {
	if h.stopped || len(h.inbox) == 0 {
		return false
	}
	message, err := wire.ReadFrame[wire.Message](strings.NewReader(string(h.inbox[0])), wire.MaxFrame)
	if h.inbox = h.inbox[1:]; err != nil {
		panic(err)
	}
	if h.edit != nil {
		h.edit(message)
	}
	if handler := h.handlers[message.Comm]; handler != nil {
		handler.Handle(message)
	} else if message.Open != nil {
		h.handlers[message.Comm] = h.reception.Answer(simConversation{h, message.Comm}, message.Open)
	}
	return true
}

type simConversation struct {
	host *simHost
	comm uint64
}

func (c simConversation) Send(message wire.Message) {
	message.Comm = c.comm
	c.host.peer.inbox = append(c.host.peer.inbox, wire.AppendFrame(nil, &message))
}

func (c simConversation) End() { delete(c.host.handlers, c.comm) }

func (c simConversation) Peer() wire.Peer {
	return wire.Peer{Host: c.host.peer.name, Address: netip.MustParseAddr("192.0.2.1")}
}
