package endpoint

import (
	"fmt"
	"sync"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/protocol"
	"weft/internal/sys"
	"weft/internal/wire"
)

// Listener waits for one connection. It is only a number in the engine's
// table; the control channel makes the comm, whether or not Accept is called.
type Listener struct {
	device     *Device
	id         uint64
	protocols  protocol.Terms
	callerLane int

	// Guarded by the table's mutex.
	comm    *RecvComm
	refusal error
}

// Listen returns a listener, and the handle that a sender connects with.
func (d *Device) Listen(protocols protocol.Terms) (*Listener, [wire.HandleSize]byte, error) {
	e := d.engine
	l := &Listener{device: d, id: sys.RandomUint64() | 1, protocols: protocols, callerLane: e.callers.lane()} // never control.AnyListener
	handle, err := e.channel.Handle(l.id)
	if err != nil {
		return nil, [wire.HandleSize]byte{}, fmt.Errorf("%s %s: %w", e.config.Host, d.Name(), err)
	}
	e.listeners.add(l)
	return l, handle.Encode(), nil
}

// Accept returns the listener's comm, or nil if it is to be called again. It
// never waits.
func (l *Listener) Accept() (*RecvComm, error) {
	table := &l.device.engine.listeners
	r, err := table.outcome(l)
	if r == nil {
		return nil, err
	}
	r.lanes.Poll()
	if failure := r.failure.Load(); !r.connected.Load() {
		return nil, failure
	}
	table.remove(l)
	return r, nil
}

// Close ends the listener, and its comm unless Accept has returned that.
func (l *Listener) Close() error {
	if r := l.device.engine.listeners.remove(l); r != nil {
		return r.Close()
	}
	return nil
}

// listenerTable holds the listeners that wait. It is the control channel's host.
type listenerTable struct {
	mu      sync.Mutex
	waiting map[uint64]*Listener
}

func (t *listenerTable) add(l *Listener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting == nil {
		t.waiting = map[uint64]*Listener{}
	}
	t.waiting[l.id] = l
}

func (t *listenerTable) outcome(l *Listener) (*RecvComm, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return l.comm, l.refusal
}

// remove takes the listener's comm from it, if it has one.
func (t *listenerTable) remove(l *Listener) (r *RecvComm) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.waiting, l.id)
	r, l.comm = l.comm, nil
	return r
}

// Answer implements control.Host.
func (t *listenerTable) Answer(conversation control.Conversation, open *wire.Open) control.Handler {
	r := t.claim(conversation, open)
	if r == nil {
		conversation.Send(wire.Message{Close: &wire.Close{Fault: &wire.Fault{
			Kind: fault.Remote, Cause: "the listener of this handle is closed, or has its connection already",
		}}})
		return nil
	}
	r.locked(func() {
		if err := r.handleOpenLocked(open); err != nil {
			r.failLocked(err)
		}
	})
	return &r.comm
}

// claim gives a waiting listener its comm.
func (t *listenerTable) claim(conversation control.Conversation, open *wire.Open) *RecvComm {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.waiting[open.Listener]
	if l == nil {
		return nil
	}
	delete(t.waiting, l.id)
	r, e := &RecvComm{}, l.device.engine
	r.init(l.device, r, conversation.Peer(), open.TrafficClass, l.protocols)
	r.callerLane = l.callerLane
	r.conversation, r.flusher, l.comm = conversation, mr.NewFlusher(flushOwner{r}, len(e.rails)), r
	e.comms.add(&r.comm)
	return r
}

// Refuse implements control.Host.
func (t *listenerTable) Refuse(listener uint64, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, l := range t.waiting {
		if id == listener || listener == control.AnyListener {
			l.refusal = cause
			delete(t.waiting, id)
		}
	}
}

func (r *RecvComm) handleOpenLocked(open *wire.Open) error {
	if r.protocols.Refusal != nil {
		return r.protocols.Refusal
	}
	if open.Refusal != "" {
		return peerReports(fault.Usage, open.Refusal)
	}
	// The sender gets the terms even if they do not match, and so finds the same fault.
	r.conversation.Send(wire.Message{Opened: new(r.terms())})
	smallLimit, err := r.agreeLocked(&open.Terms)
	r.flow = flow.NewReceiver(smallLimit, err == nil && r.device.streamsWith(&open.Terms) && !r.device.grouped, r.device.rails[0].pool)
	return err
}
