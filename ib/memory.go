package ib

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/sys"
	"weft/internal/wire"
)

// region is memory registered on one rail.
type region struct {
	rail   *rail
	memory transport.Memory
	// keys change only while the rail has no lane.
	keys      verbs.Region
	pinned    bool
	remoteKey atomic.Uint32 // for Target, which needs no lane
	address   uint64
	gpu       bool
	scratch   *region // for its flushes, on an AMD GPU
}

func (r *rail) Register(memory transport.Memory) (transport.Region, error) {
	var scratch *region
	if r.needsScratch(memory) {
		var missing error
		if scratch, missing = r.scratchBeside(memory.Bytes); missing != nil {
			memory.Strict = true
			if !r.loggedScratch.Swap(true) {
				r.log.Infof("%s receives GPU memory without relaxed ordering, for want of a scratch buffer to flush by: %v", r.label, missing)
			}
		}
	}
	g, err := r.register(memory)
	if err != nil {
		return nil, err
	}
	g.scratch = scratch
	return g, nil
}

// register leaves the pinning to reopen while the device is lost.
func (r *rail) register(memory transport.Memory) (*region, error) {
	r.opening.RLock()
	defer r.opening.RUnlock()
	g := &region{rail: r, memory: memory, address: uint64(sys.AddressOf(memory.Bytes)), gpu: memory.GPU}
	if !r.isDeviceLost() {
		if err := g.pin(); err != nil && (!r.isOfReset(err) || !r.isDeviceLost()) {
			return nil, err
		}
	}
	if memory.DMABuf != nil && !memory.DMABuf.Lasting {
		g.memory.DMABuf = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.regions[g] = struct{}{}
	return g, nil
}

func (g *region) pin() (err error) {
	pin := g.rail.pinByAddress
	if g.gpu {
		pin = g.rail.pinGPU
	}
	if g.keys, err = pin(g.memory); err != nil {
		return explainLockLimit(err, len(g.memory.Bytes))
	}
	g.pinned = true
	g.remoteKey.Store(g.keys.RemoteKey)
	return nil
}

func (g *region) unpin() error {
	if !g.pinned {
		return nil
	}
	g.pinned = false
	if err := g.keys.Close(); !g.rail.isOfReset(err) {
		return err
	}
	return nil
}

func (r *rail) pinByAddress(memory transport.Memory) (verbs.Region, error) {
	return r.pin(memory, func(access verbs.Access) (verbs.Region, error) { return r.device.Register(memory.Bytes, access) })
}

func (r *rail) pinByDescriptor(memory transport.Memory) (verbs.Region, error) {
	offset := dmaBufOffset(sys.AddressOf(memory.Bytes), memory.DMABuf.Offset, uint64(os.Getpagesize()))
	return r.pin(memory, func(access verbs.Access) (verbs.Region, error) {
		return r.device.RegisterDMABuf(memory.Bytes, memory.DMABuf.FD, offset, access)
	})
}

// dmaBufOffset returns where memory starts in its dma-buf. The kernel wants that
// at the same place in a page as the address, and NCCL names only the page.
func dmaBufOffset(address sys.Address, offset, pageSize uint64) uint64 {
	if offset%pageSize == 0 {
		return offset + uint64(address)%pageSize
	}
	return offset
}

// pin registers with relaxed ordering until the driver refuses that.
func (r *rail) pin(memory transport.Memory, register func(verbs.Access) (verbs.Region, error)) (verbs.Region, error) {
	access := verbs.LocalWrite
	if memory.Writable {
		access |= verbs.RemoteWrite
		if memory.GPU {
			access |= verbs.RemoteRead // for flushes; a peer's queue pair cannot read
		}
	}
	if memory.Strict || !r.relaxed.Load() {
		return register(access)
	}
	keys, firstErr := register(access | verbs.RelaxedOrdering)
	if !errors.Is(firstErr, unix.EINVAL) && !errors.Is(firstErr, unix.EOPNOTSUPP) && !errors.Is(firstErr, unix.EPROTONOSUPPORT) {
		return keys, firstErr
	}
	keys, err := register(access)
	if err == nil && r.relaxed.Swap(false) {
		r.log.Infof("%s registers memory without relaxed ordering: %v", r.label, firstErr)
	}
	return keys, err
}

// pinGPU tries the method that the rail offers, then the other. NCCL has no
// fallback of its own, and RCCL passes descriptors unasked.
func (r *rail) pinGPU(memory transport.Memory) (verbs.Region, error) {
	if memory.DMABuf == nil {
		keys, err := r.pinByAddress(memory)
		return keys, explainGPU(err)
	}
	first, second := r.pinByDescriptor, r.pinByAddress
	if !r.info.DMABuf {
		first, second = second, first
	}
	keys, firstErr := first(memory)
	if firstErr == nil {
		return keys, nil
	}
	keys, err := second(memory)
	if err != nil {
		return keys, explainGPU(fmt.Errorf("%w, and then %w", firstErr, err))
	}
	if !r.loggedFallback.Swap(true) {
		r.log.Infof("%s registered GPU memory by its second method, as the first failed: %v", r.label, firstErr)
	}
	return keys, nil
}

func explainGPU(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the NIC cannot take this GPU memory (%w). Load the GPU driver's peer-memory module or use a driver with dma-buf; "+
		"NCCL_WEFT_GDR=off goes through host memory instead", err)
}

func (g *region) Target() wire.Target {
	return wire.Target{Address: g.address, Key: uint64(g.remoteKey.Load())}
}

func (g *region) Close() error {
	r := g.rail
	r.opening.RLock()
	defer r.opening.RUnlock()
	r.mu.Lock()
	_, open := r.regions[g]
	delete(r.regions, g)
	r.mu.Unlock()
	if !open {
		return nil
	}
	return g.unpin()
}

func (r *rail) listRegions() []*region {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.regions))
}

func (r *rail) closeRegions() (err error) {
	for _, g := range r.listRegions() {
		err = errors.Join(err, g.Close())
	}
	return err
}
