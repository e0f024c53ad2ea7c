package endpoint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
)

// callerLane is the number of the lane that has no worker. Workers' lanes
// count from 1.
const callerLane = 0

// rail is the engine's side of a Rail: its lanes and message buffers.
type rail struct {
	engine  *Engine
	backend transport.Rail
	info    transport.RailInfo
	index   int // among all of the engine's rails
	pool    *sys.SlotPool[*registration]

	linkDown atomic.Bool
	// registering is held for reading while the back end pins memory.
	registering sync.RWMutex

	mu    sync.Mutex
	lanes map[int]*lane
}

func newRail(e *Engine, backend transport.Rail, index int) *rail {
	return &rail{engine: e, backend: backend, info: backend.Info(), index: index, pool: sys.NewSlotPool(4, func(slab []byte) (*registration, error) { return e.newRegistration(transport.Memory{Bytes: slab}), nil }), lanes: map[int]*lane{}}
}

// lane returns the lane of this number, which is opened on first use.
func (r *rail) lane(number int) (*lane, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.engine.halted.Load() {
		return nil, errHalted
	}
	if l := r.lanes[number]; l != nil {
		return l, nil
	}
	backend, err := r.backend.OpenLane()
	if err != nil {
		return nil, fault.Explain(fmt.Errorf("open a lane on %s: %w", r.info.Name, err))
	}
	l := newLane(r, backend, number != callerLane)
	r.lanes[number] = l
	if !r.engine.simulated() {
		r.engine.threads.Go(func() { r.engine.config.Guard.Run(l.serve) })
	}
	return l, nil
}

func (r *rail) register(m transport.Memory) (transport.Region, error) {
	r.registering.RLock()
	defer r.registering.RUnlock()
	if r.engine.halted.Load() {
		return nil, errHalted
	}
	return r.backend.Register(m)
}

func (r *rail) openLanes() []*lane {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.lanes))
}

func (r *rail) halt() {
	for _, l := range r.openLanes() {
		l.halt()
	}
	r.registering.Lock()
	defer r.registering.Unlock()
	r.backend.Halt()
}

// close goes on after a step that panics, as each is a fence for something.
func (r *rail) close() error {
	var errs []error
	for _, l := range r.openLanes() {
		errs = append(errs, l.close())
	}
	return errors.Join(append(errs, fault.Catch(r.backend.Close))...)
}
