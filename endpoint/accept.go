package endpoint

import (
	"fmt"

	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/protocol"
	"weft/internal/sys"
	"weft/internal/wire"
)

// Listener waits for one connection. It is only a number in the engine's
// table; the control channel makes the comm, whether or not Accept is called.
type Listener struct {
	device    *Device
	id        uint64
	protocols protocol.Terms

	// Guarded by the engine's mutex.
	comm    *RecvComm
	refusal error
}

// Listen returns a listener, and the handle that a sender connects with.
func (d *Device) Listen(protocols protocol.Terms) (*Listener, [wire.HandleSize]byte, error) {
	e := d.engine
	l := &Listener{device: d, id: sys.RandomUint64() | 1, protocols: protocols} // never control.AnyListener
	handle, err := e.channel.Handle(l.id)
	if err != nil {
		return nil, [wire.HandleSize]byte{}, fmt.Errorf("%s %s: %w", e.config.Host, d.Name(), err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listeners[l.id] = l
	return l, handle.Encode(), nil
}

// Accept returns the listener's comm, or nil if it is to be called again. It
// never waits.
func (l *Listener) Accept() (*RecvComm, error) {
	r, err := l.state()
	if r == nil {
		return nil, err
	}
	r.poll()
	if failure := r.failure.Load(); !r.connected.Load() {
		return nil, failure
	}
	l.device.engine.mu.Lock()
	defer l.device.engine.mu.Unlock()
	l.comm = nil
	return r, nil
}

func (l *Listener) state() (*RecvComm, error) {
	l.device.engine.mu.Lock()
	defer l.device.engine.mu.Unlock()
	return l.comm, l.refusal
}

// Close ends the listener, and its comm unless Accept has returned that.
func (l *Listener) Close() error {
	e := l.device.engine
	e.mu.Lock()
	delete(e.listeners, l.id)
	r := l.comm
	l.comm = nil
	e.mu.Unlock()
	if r == nil {
		return nil
	}
	return r.Close()
}

// reception is the engine as the control channel's host.
type reception struct{ *Engine }

func (e reception) Answer(conversation control.Conversation, open *wire.Open) control.Handler {
	r := e.claim(open.Listener, conversation)
	if r == nil {
		conversation.Send(wire.Message{Close: &wire.Close{Fault: &wire.Fault{
			Kind: fault.Remote, Cause: "the listener of this handle is closed, or has its connection already",
		}}})
		return nil
	}
	r.locked(func() {
		r.trafficClass = open.TrafficClass
		err := r.protocols.Refusal
		if err == nil && open.Refusal != "" {
			err = peerReports(fault.Usage, open.Refusal)
		}
		if err == nil {
			// The sender gets the terms even if they do not match, and so finds the same fault.
			terms := r.terms()
			conversation.Send(wire.Message{Opened: &terms})
			err = r.agree(&open.Terms)
		}
		if err != nil {
			r.fail(err)
		}
	})
	return &r.comm
}

// claim gives a waiting listener its comm.
func (e reception) claim(listener uint64, conversation control.Conversation) *RecvComm {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.listeners[listener]
	if l == nil {
		return nil
	}
	delete(e.listeners, listener)
	r := newRecvComm(l.device, l.protocols)
	r.conversation, r.peer = conversation, conversation.Peer()
	l.comm, e.comms[&r.comm] = r, struct{}{}
	return r
}

func (e reception) Refuse(listener uint64, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, l := range e.listeners {
		if id == listener || listener == control.AnyListener {
			l.refusal = cause
			delete(e.listeners, id)
		}
	}
}
