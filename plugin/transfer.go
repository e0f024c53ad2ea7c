package plugin

import (
	"weft/endpoint"
	"weft/internal/sys"
)

// MaxGroup is the most buffers in one receive.
const MaxGroup = endpoint.MaxGroup

// Send posts a send. A zero request means that it is to be offered again.
func (p *Plugin) Send(comm CommID, data []byte, tag int32, buffer BufferID) (RequestID, error) {
	if err := p.stopped.Load(); err != nil {
		return 0, err
	}
	sender := p.senders.Get(comm.sender())
	if sender == nil {
		return 0, unknown("send comm")
	}
	request, err := sender.Send(p.buffers.Get(buffer), data, tag)
	return comm.request(request), p.unlessStopped(err)
}

// Posting returns one buffer of a receive.
func (p *Plugin) Posting(data []byte, tag int32, buffer BufferID) endpoint.Posting {
	return endpoint.Posting{Buffer: p.buffers.Get(buffer), Data: data, Tag: tag}
}

// Receive posts a receive. A zero request means that it is to be offered again.
func (p *Plugin) Receive(comm CommID, group []endpoint.Posting) (RequestID, error) {
	if err := p.stopped.Load(); err != nil {
		return 0, err
	}
	receiver := p.receivers.Get(comm.receiver())
	if receiver == nil {
		return 0, unknown("receive comm")
	}
	request, err := receiver.Receive(group)
	return comm.request(request), p.unlessStopped(err)
}

// Flush makes a finished receive visible to the GPU. A zero request means that
// it is already.
func (p *Plugin) Flush(comm CommID, group []endpoint.Posting) (RequestID, error) {
	if err := p.stopped.Load(); err != nil {
		return 0, err
	}
	receiver := p.receivers.Get(comm.receiver())
	if receiver == nil {
		return 0, unknown("receive comm")
	}
	request, err := receiver.Flush(group)
	return comm.request(request), p.unlessStopped(err)
}

// Test reports whether a request is done. If so, it fills the start of sizes
// with the bytes moved for each buffer, and returns their count.
func (p *Plugin) Test(id RequestID, sizes *[MaxGroup]int32) (count int, done bool, err error) {
	if err := p.stopped.Load(); err != nil {
		return 0, false, err
	}
	comm, request := id.split()
	if receiver := p.receivers.Get(comm.receiver()); receiver != nil {
		count, done, err = receiver.Test(request, sizes)
		return count, done, p.unlessStopped(err)
	}
	sender := p.senders.Get(comm.sender())
	if sender == nil {
		return 0, false, unknown("request")
	}
	size, done, err := sender.Test(request)
	sizes[0] = int32(size)
	return 1, done, p.unlessStopped(err)
}

// HasWatches is false while every Watch would be zero. It follows a Test that found a request.
func (p *Plugin) HasWatches() bool { return p.engine.Load().HasWatches() }

// Watch follows a Test that found the request unfinished.
func (p *Plugin) Watch(id RequestID) endpoint.Watch {
	comm, request := id.split()
	if receiver := p.receivers.Get(comm.receiver()); receiver != nil {
		return receiver.Watch(request)
	}
	if sender := p.senders.Get(comm.sender()); sender != nil {
		return sender.Watch(request)
	}
	return endpoint.Watch{}
}

// FastPath returns the comm's fast path, if one runs. A Test that is done may have started it.
func (p *Plugin) FastPath(comm CommID) *sys.FastPath {
	if receiver := p.receivers.Get(comm.receiver()); receiver != nil {
		return receiver.FastPath()
	}
	if sender := p.senders.Get(comm.sender()); sender != nil {
		return sender.FastPath()
	}
	return nil
}

// Poll does the work that a comm's fast path has found and left.
func (p *Plugin) Poll(comm CommID) error {
	if err := p.stopped.Load(); err != nil {
		return err
	}
	if receiver := p.receivers.Get(comm.receiver()); receiver != nil {
		receiver.Poll()
	} else if sender := p.senders.Get(comm.sender()); sender != nil {
		sender.Poll()
	}
	return nil
}

// unlessStopped hides an error that only follows from the plugin's own stop.
func (p *Plugin) unlessStopped(err error) error {
	if err != nil {
		if stopped := p.stopped.Load(); stopped != nil {
			return stopped
		}
	}
	return err
}
