// Package mr owns registered memory: NCCL's buffers, the slots that hold copies
// of small messages, and the flush that makes a write visible to a GPU.
package mr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/internal/poll"
	"weft/endpoint/transport"
	"weft/internal/sys"
)

// ErrAborted is the error of whatever used memory as it was deregistered.
var ErrAborted = errors.New("the connection was aborted: memory was deregistered while a request used it")

type (
	// Pool lends slots to all the comms of a rail. Their credit bounds it.
	Pool = sys.SlotPool[*Registration]
	// Slot holds one message. Its slab is registered on each rail that sends from it.
	Slot = sys.Slot[*Registration]
)

// NewPool returns an empty pool, for an engine with this many rails.
func NewPool(rails int) *Pool {
	const slotsPerSlab = 4
	return sys.NewSlotPool(slotsPerSlab, func(slab []byte) (*Registration, error) {
		return newRegistration(transport.Memory{Bytes: slab}, rails), nil
	})
}

// Rail is where memory is registered.
type Rail struct {
	Info transport.RailInfo
	// Index is its place among the engine's rails.
	Index int

	threads *poll.Threads
	mu      sync.RWMutex // held for reading while the back end pins memory
	backend transport.Rail
	halted  bool
}

// NewRail returns the engine's index-th rail.
func NewRail(backend transport.Rail, index int, threads *poll.Threads) *Rail {
	return &Rail{Info: backend.Info(), Index: index, threads: threads, backend: backend}
}

func (r *Rail) register(m transport.Memory) (transport.Region, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.halted {
		return nil, poll.ErrHalted
	}
	return r.backend.Register(m)
}

// Halt waits for the registrations under way, refuses more, and halts the back end.
func (r *Rail) Halt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halted = true
	r.backend.Halt()
}

// Registration is memory, and its region on each rail that has needed it.
type Registration struct {
	// Memory has no descriptor, and never changes.
	Memory   transport.Memory
	strictOn []*Rail
	regions  []atomic.Pointer[transport.Region] // by rail index
	users    int                                // guarded by the cache's mutex

	// pinning is set while Ready has a thread at work, which leaves a failure in pinErr.
	pinning atomic.Bool
	pinErr  []atomic.Error // by rail index

	mu         sync.Mutex // held while a region is made
	closed     bool
	descriptor *transport.DMABuf // a copy, if one is kept
}

func newRegistration(m transport.Memory, rails int) *Registration {
	m.DMABuf = nil
	return &Registration{Memory: m, regions: make([]atomic.Pointer[transport.Region], rails), pinErr: make([]atomic.Error, rails)}
}

// Region returns the memory's region on a rail, or nil if it has none yet.
func (g *Registration) Region(r *Rail) transport.Region {
	if region := g.regions[r.Index].Load(); region != nil {
		return *region
	}
	return nil
}

// On returns the memory's region on a rail, registering it on first use.
func (g *Registration) On(r *Rail) (transport.Region, error) {
	if region := g.Region(r); region != nil {
		return region, nil
	}
	if err := g.Pin(r, nil); err != nil {
		return nil, err
	}
	if region := g.Region(r); region != nil {
		return region, nil
	}
	return nil, ErrAborted
}

// Ready is On for a caller that must not wait for firmware. Its error is
// transport.ErrBusy while another thread registers the memory.
func (g *Registration) Ready(r *Rail) (transport.Region, error) {
	if region := g.Region(r); region != nil {
		return region, nil
	}
	if !r.Info.Firmware {
		return g.On(r)
	}
	if err := g.pinErr[r.Index].Swap(nil); err != nil {
		return nil, err
	}
	if !g.pinning.Swap(true) {
		g.pinInBackground(r)
	}
	return nil, transport.ErrBusy
}

func (g *Registration) pinInBackground(r *Rail) {
	r.threads.Go(func() {
		defer g.pinning.Store(false)
		_, err := g.On(r)
		g.pinErr[r.Index].Store(err)
	})
}

// Pin registers the memory on a rail, unless it is there, empty or no longer in use.
func (g *Registration) Pin(r *Rail, descriptor *transport.DMABuf) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || len(g.Memory.Bytes) == 0 || g.regions[r.Index].Load() != nil {
		return nil
	}
	memory := g.Memory
	memory.DMABuf, memory.Strict = cmp.Or(g.descriptor, descriptor), slices.Contains(g.strictOn, r)
	region, err := r.register(memory)
	if err != nil {
		return fmt.Errorf("register %d bytes on %s: %w", len(memory.Bytes), r.Info.Name, err)
	}
	g.regions[r.Index].Store(&region)
	return nil
}

func (g *Registration) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	var errs []error
	for i := range g.regions {
		if region := g.regions[i].Swap(nil); region != nil {
			errs = append(errs, (*region).Close())
		}
	}
	if g.descriptor != nil {
		errs = append(errs, unix.Close(g.descriptor.FD))
	}
	return errors.Join(errs...)
}
