package endpoint

import (
	"sync"
	"time"

	"weft/internal/protocol"
	"weft/internal/wire"
)

// abandonedAfter is how long a half-made connection outlives its last Connect
// call. NCCL drops one on abort without a word.
const abandonedAfter = time.Minute

type rawHandle = [wire.HandleSize]byte

// Connect returns the comm to the listener that made handle, or nil if it is to
// be called again. It never waits.
func (d *Device) Connect(raw *[wire.HandleSize]byte, trafficClass int, protocols protocol.Terms) (*SendComm, error) {
	attempts := &d.engine.attempts
	s := attempts.find(raw)
	if s == nil {
		handle, err := wire.DecodeHandle(raw)
		if err != nil {
			return nil, err
		}
		if s, err = d.call(handle, trafficClass, protocols); err != nil {
			return nil, err
		}
		attempts.add(*raw, s)
	}
	s.lanes.Poll()
	switch err := s.failure.Load(); {
	case s.connected.Load():
		attempts.remove(raw)
		return s, nil
	case err != nil:
		attempts.remove(raw)
		return nil, err
	}
	return nil, nil
}

// Abandon ends the connection that Connect was making with handle, if any.
func (e *Engine) Abandon(handle *[wire.HandleSize]byte) {
	if s := e.attempts.find(handle); s != nil {
		e.attempts.remove(handle)
		s.closeLocal()
	}
}

func (d *Device) call(handle wire.Handle, trafficClass int, protocols protocol.Terms) (*SendComm, error) {
	s := &SendComm{createdAt: d.engine.now()}
	s.init(d, s, wire.Peer{Host: handle.Host, Address: handle.Control.Addr()}, trafficClass, protocols)
	s.callerLane = d.engine.callers.lane()
	d.engine.comms.add(&s.comm)
	request := &wire.Open{Listener: handle.Listener, TrafficClass: trafficClass, Terms: s.terms()}
	var err error
	s.locked(func() {
		if protocols.Refusal != nil {
			request.Refusal = protocols.Refusal.Error() // the receiver's answer ends the comm
			s.life.advance(open, protocols.Refusal)
		}
		if s.conversation, err = d.engine.channel.Call(handle, &s.comm); err == nil {
			s.conversation.Send(wire.Message{Open: request})
		}
	})
	if err != nil {
		s.unregister()
		return nil, s.describe(err)
	}
	return s, nil
}

// attemptTable holds the connections that Connect has yet to hand over.
type attemptTable struct {
	mu       sync.Mutex
	attempts map[rawHandle]*attempt
}

type attempt struct {
	comm    *SendComm
	polled  bool
	reclaim *time.Timer
}

func (t *attemptTable) find(handle *rawHandle) *SendComm {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.attempts[*handle]
	if a == nil {
		return nil
	}
	a.polled = true
	return a.comm
}

func (t *attemptTable) add(handle rawHandle, s *SendComm) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.attempts == nil {
		t.attempts = map[rawHandle]*attempt{}
	}
	a := &attempt{comm: s, polled: true}
	a.reclaim = time.AfterFunc(abandonedAfter, func() {
		s.engine.config.Guard.Run(func() {
			if t.expire(&handle, a) {
				s.closeLocal()
			}
		})
	})
	t.attempts[handle] = a
}

// expire forgets an attempt that nobody has polled for a whole period.
func (t *attemptTable) expire(handle *rawHandle, a *attempt) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.attempts[*handle] != a:
		return false
	case a.polled:
		a.polled = false
		a.reclaim.Reset(abandonedAfter)
		return false
	}
	delete(t.attempts, *handle)
	return true
}

func (t *attemptTable) remove(handle *rawHandle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[*handle]; a != nil {
		a.reclaim.Stop()
		delete(t.attempts, *handle)
	}
}
