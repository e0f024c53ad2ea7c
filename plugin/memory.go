package plugin

import (
	"errors"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/fault"
)

// Register makes memory usable on a comm. The descriptor may be nil.
func (p *Plugin) Register(comm CommID, bytes []byte, kind PointerType, descriptor *transport.DMABuf) (BufferID, error) {
	if err := p.enter(); err != nil {
		return 0, err
	}
	defer p.leave()
	if kind != HostMemory && kind != GPUMemory {
		return 0, fault.Internal.Errorf("memory of unknown type %d was offered", kind)
	}
	buffer, err := p.register(comm, transport.Memory{Bytes: bytes, GPU: kind == GPUMemory, DMABuf: descriptor})
	if err != nil {
		return 0, err
	}
	id, err := p.buffers.Add(buffer)
	if err != nil {
		return 0, errors.Join(err, buffer.Deregister())
	}
	buffer.SetName(uint64(id))
	return id, nil
}

func (p *Plugin) register(comm CommID, memory transport.Memory) (*endpoint.Buffer, error) {
	if sender := p.senders.Get(comm.sender()); sender != nil {
		return sender.Register(memory)
	}
	if receiver := p.receivers.Get(comm.receiver()); receiver != nil {
		return receiver.Register(memory)
	}
	return nil, unknown("comm")
}

// Deregister ends a registration, and all access by it. Zero is allowed.
func (p *Plugin) Deregister(id BufferID) error {
	return p.tearDown(func() error {
		if buffer := p.buffers.Remove(id); buffer != nil {
			return buffer.Deregister()
		}
		return nil
	})
}
