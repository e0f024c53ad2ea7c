package plugin

import (
	"errors"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/wire"
)

// Handle is what NCCL carries from a listener to its sender.
type Handle = [wire.HandleSize]byte

// Listen makes a listener and fills in its handle.
func (p *Plugin) Listen(context ContextID, index int, handle *Handle) (ListenerID, error) {
	if err := p.enter(); err != nil {
		return 0, err
	}
	defer p.leave()
	device, err := p.device(index)
	if err != nil {
		return 0, err
	}
	if err := p.checkRoomForComm(); err != nil {
		return 0, err
	}
	listener, made, err := device.Listen(p.communicatorOf(context, transport.NoTrafficClass).protocols)
	if err != nil {
		return 0, err
	}
	*handle = made
	id, err := p.listeners.Add(listener)
	if err != nil {
		return 0, errors.Join(err, listener.Close())
	}
	setOwner(&p.contexts, p.contexts.listeners, id, context)
	return id, nil
}

// Connect returns a send comm, or zero if it is to be called again. The
// traffic class counts where there is no context.
func (p *Plugin) Connect(context ContextID, trafficClass, index int, handle *Handle) (CommID, error) {
	if err := p.enter(); err != nil {
		return 0, err
	}
	defer p.leave()
	device, err := p.device(index)
	if err != nil {
		return 0, err
	}
	if err := p.checkRoomForComm(); err != nil {
		p.engine.Load().Abandon(handle)
		return 0, err
	}
	owner := p.communicatorOf(context, trafficClass)
	comm, err := device.Connect(handle, owner.trafficClass, owner.protocols)
	if comm == nil && err == nil {
		setOwner(&p.contexts, p.contexts.attempts, *handle, context)
		return 0, nil
	}
	setOwner(&p.contexts, p.contexts.attempts, *handle, 0)
	if comm == nil {
		return 0, err
	}
	p.logClass(device, owner.trafficClass)
	id, err := p.senders.Add(comm)
	if err != nil {
		return 0, errors.Join(err, comm.Close())
	}
	return senderID(id), nil
}

// logClass says what becomes of a traffic class, unless it was the last one logged.
func (p *Plugin) logClass(device *endpoint.Device, trafficClass int) {
	if trafficClass <= 0 || p.lastClass.Swap(int64(trafficClass)) == int64(trafficClass) {
		return
	}
	if rail := device.Rails()[0]; rail.IgnoresTrafficClass {
		p.log.Infof("traffic class %d has no effect on %s", trafficClass, rail.Transport)
	} else if rail.KernelRoutes {
		p.log.Infof("traffic class %d marks packets with DSCP %d", trafficClass, uint8(trafficClass)>>2)
	}
}

// Accept returns a receive comm, or zero if it is to be called again.
func (p *Plugin) Accept(from ListenerID) (CommID, error) {
	if err := p.enter(); err != nil {
		return 0, err
	}
	defer p.leave()
	listener := p.listeners.Get(from)
	if listener == nil {
		return 0, unknown("listen comm")
	}
	comm, err := listener.Accept()
	if comm == nil {
		return 0, err
	}
	id, err := p.receivers.Add(comm)
	if err != nil {
		return 0, errors.Join(err, comm.Close())
	}
	return receiverID(id), nil
}

// CloseListener closes a listener. Zero is allowed.
func (p *Plugin) CloseListener(id ListenerID) {
	setOwner(&p.contexts, p.contexts.listeners, id, 0)
	_ = p.tearDown(func() error { // a listener has no memory to fence
		if listener := p.listeners.Remove(id); listener != nil {
			return listener.Close()
		}
		return nil
	})
}

// CloseComm closes a send or receive comm. Zero is allowed.
func (p *Plugin) CloseComm(id CommID) error {
	return p.tearDown(func() error {
		if sender := p.senders.Remove(id.sender()); sender != nil {
			return sender.Close()
		}
		if receiver := p.receivers.Remove(id.receiver()); receiver != nil {
			return receiver.Close()
		}
		return nil
	})
}
