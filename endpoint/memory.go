package endpoint

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
)

// Buffer is one registration of memory on one comm: NCCL's mhandle.
type Buffer struct {
	comm *comm
	*registration
}

// registration is memory and its region on each rail that has needed it.
type registration struct {
	memory   transport.Memory // without its descriptor
	strictOn []*rail
	regions  []atomic.Pointer[transport.Region] // by rail index
	mu       sync.Mutex                         // held while a region is made
	closed   bool
	users    int // guarded by the device's mutex
}

type memoryKey struct {
	start         sys.Address
	size          int
	gpu, writable bool
}

func keyOf(m transport.Memory) memoryKey {
	return memoryKey{sys.AddressOf(m.Bytes), len(m.Bytes), m.GPU, m.Writable}
}

func (e *Engine) newRegistration(m transport.Memory) *registration {
	return &registration{memory: m, regions: make([]atomic.Pointer[transport.Region], len(e.rails))}
}

// on returns the memory's region on a rail, registering it on first use.
func (g *registration) on(r *rail) (transport.Region, error) {
	if region := g.regions[r.index].Load(); region != nil {
		return *region, nil
	}
	if err := g.pin(r, nil); err != nil {
		return nil, err
	}
	if region := g.regions[r.index].Load(); region != nil {
		return *region, nil
	}
	return nil, errAborted
}

// pin registers the memory on a rail, unless it is there, empty or no longer in use.
func (g *registration) pin(r *rail, descriptor *transport.DMABuf) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || len(g.memory.Bytes) == 0 || g.regions[r.index].Load() != nil {
		return nil
	}
	memory := g.memory
	memory.DMABuf, memory.Strict = descriptor, slices.Contains(g.strictOn, r)
	region, err := r.register(memory)
	if err != nil {
		return fmt.Errorf("register %d bytes on %s: %w", len(memory.Bytes), r.info.Name, err)
	}
	g.regions[r.index].Store(&region)
	return nil
}

func (g *registration) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	var errs []error
	for i := range g.regions {
		if region := g.regions[i].Swap(nil); region != nil {
			errs = append(errs, (*region).Close())
		}
	}
	return errors.Join(errs...)
}

// acquire counts one more user of a range. NCCL registers the same pool once
// for every connection, and pinning it once is enough.
func (d *Device) acquire(m transport.Memory) (*registration, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g := d.registrations[keyOf(m)]
	if g == nil {
		g = d.engine.newRegistration(m)
		if g.memory.DMABuf = nil; m.GPU && m.Writable {
			g.strictOn = d.far
		}
		for _, r := range d.rails {
			if err := g.pin(r, m.DMABuf); err != nil {
				return nil, errors.Join(err, g.close())
			}
		}
		d.registrations[keyOf(m)] = g
	}
	g.users++
	return g, nil
}

// release drops a range with its last user, as the address may come to mean
// other memory.
func (d *Device) release(g *registration) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if g.users--; g.users > 0 {
		return nil
	}
	delete(d.registrations, keyOf(g.memory))
	return g.close()
}

// Register makes memory usable on this comm.
func (c *comm) Register(m transport.Memory) (*Buffer, error) {
	if m.GPU && !c.device.GPU() {
		return nil, c.describe(fault.Internal.Errorf("GPU memory was offered to a device that takes only host memory"))
	}
	m.Writable = !c.sends
	g, err := c.device.acquire(m)
	if err != nil {
		return nil, c.describe(err)
	}
	buffer := &Buffer{c, g}
	c.locked(func() { c.buffers[buffer] = struct{}{} })
	c.offerToStandbys(buffer, m.DMABuf)
	return buffer, nil
}

// Deregister ends a registration. When it returns nothing touches the memory
// on this comm's behalf, even if that takes aborting the comm.
func (b *Buffer) Deregister() error {
	c := b.comm
	var registered, sealed bool
	c.locked(func() {
		_, registered = c.buffers[b]
		delete(c.buffers, b)
		if registered && c.role.uses(b) {
			c.fail(errAborted)
		}
		sealed = c.sealed
	})
	if sealed {
		c.finish()
	}
	if !registered {
		return nil
	}
	if receiver, receives := c.role.(*RecvComm); receives {
		receiver.abortFlushes(b)
	}
	return c.device.release(b.registration)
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
	if _, inside := sys.Offset(b.memory.Bytes, data); !inside {
		return c.describe(fault.Internal.Errorf("a transfer of %d bytes at %#x lies outside the %d bytes registered at %#x",
			len(data), sys.AddressOf(data), len(b.memory.Bytes), sys.AddressOf(b.memory.Bytes)))
	}
	return nil
}
