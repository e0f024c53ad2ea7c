package shared

import (
	"errors"
	"fmt"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// region is memory, registered in each lane's domain if the provider needs that.
type region struct {
	rail *rail
	// spec.Key is its name: in the rail's table, in the headers of tagged pieces,
	// and to a provider that lets weft choose keys.
	spec     libfabric.Registration
	writable bool
	handles  map[*lane]libfabric.Region // nil if the provider need not know of it

	// These change with the endpoint, if the region is bound to it. So does Target
	// then, where the provider chooses keys and the transfer is by writes.
	key, descriptor atomic.Uint64
}

func (r *rail) Register(memory transport.Memory) (transport.Region, error) {
	if err := r.use(); err != nil {
		return nil, err
	}
	g, err := r.register(memory, r.accessFor(memory))
	if err != nil {
		return nil, err
	}
	return g, nil
}

// registerOwn registers a lane's own buffers.
func (r *rail) registerOwn(memory []byte) (*region, error) {
	access := libfabric.SendFrom | libfabric.ReceiveInto
	if r.gpuKind != libfabric.HostMemory {
		access |= libfabric.ReadInto
	}
	return r.register(transport.Memory{Bytes: memory}, access)
}

// accessFor asks for no more than is used, as remote access takes NIC resources.
func (r *rail) accessFor(memory transport.Memory) (access libfabric.Access) {
	switch {
	case !memory.Writable && r.tagged:
		return libfabric.SendFrom
	case !memory.Writable:
		return libfabric.SendFrom | libfabric.WriteFrom
	case memory.GPU:
		access = libfabric.PeersRead
	}
	if r.tagged {
		return access | libfabric.ReceiveInto
	}
	return access | libfabric.PeersWrite
}

func (r *rail) register(memory transport.Memory, access libfabric.Access) (*region, error) {
	g := &region{rail: r, writable: memory.Writable, spec: libfabric.Registration{Memory: memory.Bytes, Access: access}}
	if memory.GPU {
		g.spec.Kind = r.gpuKind
	}
	// Hardware would pin unregistered memory at each use, or cache it behind our back.
	if !r.portableRegions || access&libfabric.PeersWrite != 0 {
		g.handles = map[*lane]libfabric.Region{}
	}
	if buf := memory.DMABuf; buf != nil {
		g.spec.ByDMABuf, g.spec.FD, g.spec.Offset = true, buf.FD, buf.Offset
	}
	if g.keepsDMABuf() {
		var err error
		if g.spec.FD, err = unix.FcntlInt(uintptr(g.spec.FD), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return nil, fmt.Errorf("keep a dma-buf descriptor: %w", err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	g.spec.Key = r.unusedNameLocked()
	for _, l := range r.lanes {
		if err := g.attachLocked(l); err != nil {
			return nil, errors.Join(rdma.ExplainLockedMemory(sysroot.Live, err, uint64(len(memory.Bytes))), g.releaseLocked())
		}
	}
	r.regions.Lock()
	defer r.regions.Unlock()
	r.regions.byName[g.spec.Key] = g
	return g, nil
}

// keepsDMABuf reports whether a later endpoint would need the descriptor.
func (g *region) keepsDMABuf() bool { return g.spec.ByDMABuf && g.rail.traits.BoundRegions }

func (r *rail) unusedNameLocked() uint64 {
	for {
		name := sys.RandomUint64()
		if bits := r.traits.KeyBits; bits > 0 {
			name >>= 64 - bits
		}
		if r.regions.byName[name] == nil {
			return name
		}
	}
}

// attachLocked registers the region in a lane's domain. A region that must be bound to
// an endpoint waits for the next one, if the lane has none.
func (g *region) attachLocked(l *lane) error {
	if _, there := g.handles[l]; there || g.handles == nil {
		return nil
	}
	if g.rail.traits.BoundRegions && !l.domain.HasEndpoint() {
		g.key.Store(libfabric.NoKey)
		return nil
	}
	registered, err := l.domain.Register(g.spec)
	if err != nil {
		return err
	}
	g.handles[l] = registered.Region
	g.key.Store(registered.Key)
	if !g.rail.portableRegions { // there it would hold for one lane only, and is not needed
		g.descriptor.Store(uint64(registered.Descriptor))
	}
	return nil
}

func (g *region) detachLocked(l *lane) error {
	handle, there := g.handles[l]
	if !there {
		return nil
	}
	delete(g.handles, l)
	if g.rail.traits.BoundRegions {
		g.key.Store(libfabric.NoKey)
	}
	return handle.Close()
}

func (g *region) releaseLocked() (err error) {
	for l := range g.handles {
		err = errors.Join(err, g.detachLocked(l))
	}
	if g.keepsDMABuf() {
		err = errors.Join(err, unix.Close(g.spec.FD))
	}
	return err
}

func (g *region) Close() error {
	r := g.rail
	r.mu.Lock()
	defer r.mu.Unlock()
	r.regions.Lock()
	delete(r.regions.byName, g.spec.Key)
	r.regions.Unlock()
	return g.releaseLocked()
}

func (g *region) Target() wire.Target {
	if g.rail.tagged {
		return wire.Target{Key: g.spec.Key}
	}
	return g.targetOf(g.spec.Memory)
}

// targetOf names a part of the region as remote reads and writes do.
func (g *region) targetOf(part []byte) wire.Target {
	address, _ := sys.Offset(g.spec.Memory, part)
	if g.rail.traits.VirtualAddresses {
		address = uint64(sys.AddressOf(part))
	}
	return wire.Target{Address: address, Key: g.key.Load()}
}

// resolve returns the memory that a tagged piece names, or nil if a peer may not
// write all of it.
func (r *rail) resolve(target wire.Target, length int) (*region, []byte) {
	r.regions.RLock()
	g := r.regions.byName[target.Key]
	r.regions.RUnlock()
	if g == nil || !g.writable || length > len(g.spec.Memory) || target.Address > uint64(len(g.spec.Memory)-length) {
		return nil, nil
	}
	return g, g.spec.Memory[target.Address:][:length]
}
