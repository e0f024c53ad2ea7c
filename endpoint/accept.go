package endpoint

import (
	"fmt"

	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/random"
	"weft/internal/wire"
)

// maxPaths bounds what a peer may dial on one comm.
const maxPaths = 1024

// Listener waits for one connection. It is only a number in the engine's
// table; the control channel makes the comm, whether or not Accept is called.
type Listener struct {
	device *Device
	id     uint64

	// Guarded by the engine's mutex.
	comm    *RecvComm
	refusal error
}

// Listen returns a listener, and the handle that a sender connects with.
func (d *Device) Listen() (*Listener, [wire.HandleSize]byte, error) {
	e := d.engine
	l := &Listener{device: d, id: random.Uint64() | 1} // never control.AnyListener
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
	l.device.poll()
	e := l.device.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	r := l.comm
	if r == nil {
		return nil, l.refusal
	}
	if failure := r.failure.Load(); !r.connected.Load() {
		return nil, failure
	}
	l.comm = nil
	return r, nil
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

func (e reception) Answer(conversation control.Conversation, open *wire.Open) control.Party {
	r := e.claim(open.Listener, conversation)
	if r == nil {
		conversation.Say(wire.Message{Close: &wire.Close{Fault: &wire.Fault{
			Kind: fault.Remote, Cause: "the listener of this handle is closed, or has its connection already",
		}}})
		return nil
	}
	r.locked(func() {
		r.trafficClass = open.TrafficClass
		if err := r.agree(open.Terms); err != nil {
			r.fail(err)
		} else {
			terms := r.device.terms()
			conversation.Say(wire.Message{Opened: &terms})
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
	r := newRecvComm(l.device)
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

func (r *RecvComm) hear(message *wire.Message) (err error) {
	switch {
	case message.Dial != nil:
		err = r.hearDial(message.Dial)
	case message.Drop != nil:
		r.hearDrop(message.Drop)
	case message.Leftover != nil:
		var parcel wire.Parcel
		if err := parcel.Decode(message.Leftover); err != nil || parcel.Kind != wire.Small {
			return breach("a leftover that is no small message")
		}
		r.locked(func() {
			if !r.sealed {
				err = r.takeSmall(&parcel)
			}
		})
	}
	return err
}

func (r *RecvComm) hearDial(dial *wire.Dial) error {
	var excess bool
	r.locked(func() { excess = len(r.paths) >= maxPaths || r.path(dial.Path) != nil })
	if excess {
		return breach("it dialed path %d twice, or too many", dial.Path)
	}
	// The two ends may differ in rails and in workers.
	target, lane := int(dial.Rail)%len(r.device.rails), callerLane
	if workers := r.device.Workers(); dial.Worker > 0 && workers > 0 {
		// The first workers send and the last receive, so under a light load
		// neither waits for the other.
		lane = workers - int(dial.Worker-1)%workers
	}
	p, _, err := r.newPath(r.device.rails[target], lane, dial.Path)
	switch {
	case err == nil:
		p.connect(dial.Offer, func(err error) {
			if err != nil {
				r.locked(func() { r.pathDown(p, err) })
				return
			}
			r.conversation.Say(wire.Message{Answer: &wire.Answer{Path: dial.Path, Target: uint8(target), Offer: p.backend.Offer()}})
		})
	case dial.Path == primaryPath:
		return err
	default:
		r.dropPath(dial.Path, err)
	}
	return nil
}

// hearDrop closes this end first, so that neither takes the close for a fault.
func (r *RecvComm) hearDrop(drop *wire.Drop) {
	var p *path
	r.locked(func() {
		if p = r.path(drop.Path); p != nil && p.number != primaryPath {
			p.state = dropping
		}
	})
	if p != nil && p.number != primaryPath {
		p.close()
		r.conversation.Say(wire.Message{Drop: drop})
	}
}

func (r *RecvComm) greeted(p *path) {
	if p.state == dialing {
		p.owesHello = true
		p.comeUp()
	}
}
