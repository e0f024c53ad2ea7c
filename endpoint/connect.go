package endpoint

import (
	"time"

	"weft/internal/control"
	"weft/internal/protocol"
	"weft/internal/wire"
)

// abandonedAfter is how long a half-made connection outlives its last Connect
// call. NCCL drops one on abort without a word.
const abandonedAfter = time.Minute

type rawHandle = [wire.HandleSize]byte

// attempt is a connection that Connect has yet to hand over.
type attempt struct {
	comm    *SendComm
	polled  bool
	reclaim *time.Timer
}

// Connect returns the comm to the listener that made handle, or nil if it is to
// be called again. It never waits.
func (d *Device) Connect(raw *[wire.HandleSize]byte, trafficClass int, protocols protocol.Terms) (*SendComm, error) {
	e := d.engine
	s := e.resume(raw)
	if s == nil {
		handle, err := wire.DecodeHandle(raw)
		if err != nil {
			return nil, err
		}
		if s, err = d.call(handle, trafficClass, protocols); err != nil {
			return nil, err
		}
		e.suspend(*raw, s)
	}
	s.poll()
	switch err := s.failure.Load(); {
	case s.connected.Load():
		e.conclude(raw)
		return s, nil
	case err != nil:
		e.conclude(raw)
		return nil, err
	}
	return nil, nil
}

func (d *Device) call(handle wire.Handle, trafficClass int, protocols protocol.Terms) (*SendComm, error) {
	s := &SendComm{sequences: sequences{}}
	s.init(d, s, true, protocols)
	s.trafficClass, s.tally.openedAt = trafficClass, d.engine.now()
	s.peer = control.Peer{Host: handle.Host, Address: handle.Control.Addr()}
	d.engine.enrol(&s.comm)
	open := &wire.Open{Listener: handle.Listener, TrafficClass: trafficClass, Terms: s.terms()}
	var err error
	s.locked(func() {
		if s.verdict = protocols.Refusal; s.verdict != nil {
			open.Refusal = s.verdict.Error() // the receiver's answer ends the comm
		}
		if s.conversation, err = d.engine.channel.Call(handle, &s.comm); err == nil {
			s.conversation.Send(wire.Message{Open: open})
		}
	})
	if err != nil {
		s.part()
		return nil, s.describe(err)
	}
	return s, nil
}

func (e *Engine) resume(handle *rawHandle) *SendComm {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.attempts[*handle]
	if a == nil {
		return nil
	}
	a.polled = true
	return a.comm
}

func (e *Engine) suspend(handle rawHandle, s *SendComm) {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := &attempt{comm: s, polled: true}
	a.reclaim = time.AfterFunc(abandonedAfter, func() {
		e.config.Guard.Run(func() {
			if e.abandoned(&handle, a) {
				s.leave()
			}
		})
	})
	e.attempts[handle] = a
}

// abandoned forgets an attempt that nobody has polled for a whole period.
func (e *Engine) abandoned(handle *rawHandle, a *attempt) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.attempts[*handle] != a:
		return false
	case a.polled:
		a.polled = false
		a.reclaim.Reset(abandonedAfter)
		return false
	}
	delete(e.attempts, *handle)
	return true
}

func (e *Engine) conclude(handle *rawHandle) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if a := e.attempts[*handle]; a != nil {
		a.reclaim.Stop()
		delete(e.attempts, *handle)
	}
}

// Abandon ends the connection that Connect was making with handle, if any.
func (e *Engine) Abandon(handle *[wire.HandleSize]byte) {
	if s := e.resume(handle); s != nil {
		e.conclude(handle)
		s.leave()
	}
}
