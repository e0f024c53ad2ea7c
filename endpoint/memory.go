package endpoint

import (
	"weft/endpoint/internal/mr"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
)

// Buffer is one registration of memory on one comm: NCCL's mhandle.
type Buffer struct {
	comm   *comm
	buffer mr.Buffer
}

// memory is nil for the buffer that an empty transfer has left out.
func (b *Buffer) memory() *mr.Buffer {
	if b == nil {
		return nil
	}
	return &b.buffer
}

// Register makes memory usable on this comm.
func (c *comm) Register(m transport.Memory) (*Buffer, error) {
	if m.GPU && !c.device.GPU() {
		return nil, c.describe(fault.Internal.Errorf("GPU memory was offered to a device that takes only host memory"))
	}
	m.Writable = !c.sends
	registration, err := c.device.registrations.Acquire(m)
	if err != nil {
		return nil, c.describe(err)
	}
	b := &Buffer{c, mr.Buffer{Registration: registration}}
	c.locked(func() { c.buffers.Add(&b.buffer) })
	c.offerToStandbys(&b.buffer, m.DMABuf)
	return b, nil
}

// SetName gives the handle by which NCCL's calls will name the buffer to a fast path.
func (b *Buffer) SetName(name uint64) { b.comm.locked(func() { b.buffer.Name = name }) }

// Deregister ends a registration. When it returns nothing touches the memory
// on this comm's behalf, even if that takes aborting the comm.
func (b *Buffer) Deregister() error {
	c := b.comm
	var registered, sealed bool
	c.locked(func() {
		if registered = c.buffers.Remove(&b.buffer); registered && c.role.usesLocked(&b.buffer) {
			c.failLocked(mr.ErrAborted)
		}
		sealed = c.life.isSealed()
	})
	if sealed {
		c.finish()
	}
	if !registered {
		return nil
	}
	if receiver, receives := c.role.(*RecvComm); receives {
		c.warn(receiver.flusher.Abort(&b.buffer))
	}
	return c.device.registrations.Release(b.buffer.Registration)
}

// check makes sure that data may be transferred with this buffer, which an
// empty transfer may leave out.
func (c *comm) check(b *Buffer, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	if b == nil || b.comm != c {
		return c.describe(fault.Internal.Errorf("a transfer of %d bytes has no memory handle of this connection", len(data)))
	}
	registered := b.buffer.Memory.Bytes
	if _, inside := sys.Offset(registered, data); !inside {
		return c.describe(fault.Internal.Errorf("a transfer of %d bytes at %#x lies outside the %d bytes registered at %#x",
			len(data), sys.AddressOf(data), len(registered), sys.AddressOf(registered)))
	}
	return nil
}
