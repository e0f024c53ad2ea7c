package endpoint_test

import (
	"fmt"
	"time"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/protocol"
	"weft/internal/wire"
	"weft/test/cluster/layout"
)

// ncclWindow is how many messages NCCL has in flight on a comm.
const ncclWindow = 8

// fleetMemory serves every stream, as a fleet's network moves no payload. TestSimulation checks the bytes.
var fleetMemory = make([]byte, 512<<10)

// fleetStream uses one comm of a fleet as NCCL's proxy threads would.
type fleetStream struct {
	layout.Pair
	fleet    *fleet
	listener *endpoint.Listener
	handle   [wire.HandleSize]byte

	sender              *endpoint.SendComm
	receiver            *endpoint.RecvComm
	outBuffer, inBuffer *endpoint.Buffer
	sending, receiving  []endpoint.Request

	size int
	// allowed is how many messages may have been sent.
	allowed, sent, received int
	// longestGap is between two arrivals.
	lastArrival, longestGap time.Duration
}

func (f *fleet) newStream(pair layout.Pair) *fleetStream {
	s := &fleetStream{Pair: pair, fleet: f, size: f.MessageSize}
	var err error
	s.listener, s.handle, err = f.hosts[s.To].engine.Devices()[0].Listen(protocol.Terms{})
	f.fail(err)
	call := func(h *fleetHost, step func() (bool, error)) {
		h.callers = append(h.callers, func() bool {
			moved, err := step()
			if err != nil {
				f.fail(fmt.Errorf("%v: %w", pair, err))
			}
			return moved
		})
	}
	call(f.hosts[s.From], s.stepSender)
	call(f.hosts[s.To], s.stepReceiver)
	return s
}

func (s *fleetStream) connected() bool { return s.sender != nil && s.receiver != nil }

func (s *fleetStream) idle() bool { return s.received >= s.allowed && len(s.sending) == 0 }

// sizeOf tells neighbours apart.
func (s *fleetStream) sizeOf(nth int) int { return s.size - nth%61 }

func (s *fleetStream) stepSender() (moved bool, err error) {
	if s.sender == nil {
		if s.sender, err = s.fleet.hosts[s.From].engine.Devices()[0].Connect(&s.handle, transport.NoTrafficClass, protocol.Terms{}); s.sender != nil {
			s.outBuffer, err = s.sender.Register(transport.Memory{Bytes: fleetMemory})
		}
		return s.sender != nil, err
	}
	for ; s.sent < s.allowed && len(s.sending) < ncclWindow; s.sent++ {
		id, err := s.sender.Send(s.outBuffer, fleetMemory[:s.sizeOf(s.sent)], 0)
		if id == endpoint.NoRequest {
			if err != nil {
				return moved, err
			}
			break
		}
		s.sending, moved = append(s.sending, id), true
	}
	for len(s.sending) > 0 {
		if _, done, err := s.sender.Test(s.sending[0]); !done {
			return moved, err
		}
		s.sending, moved = s.sending[1:], true
	}
	return moved, nil
}

func (s *fleetStream) stepReceiver() (moved bool, err error) {
	if s.receiver == nil {
		if s.receiver, err = s.listener.Accept(); s.receiver != nil {
			s.inBuffer, err = s.receiver.Register(transport.Memory{Bytes: fleetMemory})
		}
		return s.receiver != nil, err
	}
	for len(s.receiving) < ncclWindow {
		id, err := s.receiver.Receive([]endpoint.Posting{{Buffer: s.inBuffer, Data: fleetMemory[:s.fleet.MessageSize]}})
		if id == endpoint.NoRequest {
			if err != nil {
				return moved, err
			}
			break
		}
		s.receiving, moved = append(s.receiving, id), true
	}
	for s.received < s.sent && len(s.receiving) > 0 {
		var sizes [endpoint.MaxGroup]int32
		if _, done, err := s.receiver.Test(s.receiving[0], &sizes); !done {
			return moved, err
		}
		if int(sizes[0]) != s.sizeOf(s.received) {
			return moved, fmt.Errorf("message %d, of %d bytes, arrived as %d", s.received, s.sizeOf(s.received), sizes[0])
		}
		now := s.fleet.clock.Now()
		s.longestGap, s.lastArrival = max(s.longestGap, now-s.lastArrival), now
		s.receiving, s.received, moved = s.receiving[1:], s.received+1, true
	}
	return moved, nil
}
