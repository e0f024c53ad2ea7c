// Package endpoint is weft's engine: it connects comms, matches sends with
// receives, and spreads the bytes over the paths of any back end.
//
// A comm only decides what is to be sent. Each of its paths pulls that work
// from it while the path's lane is locked, and hands the lane's events back.
// So locks nest in one order, lane before comm, and no comm is locked during a
// system call.
package endpoint

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/wire"
)

// Config is what an Engine needs.
type Config struct {
	// Host names this machine in messages.
	Host string
	// Process names this process to its peers.
	Process wire.Process
	// Workers is how many threads may copy large messages on software rails.
	Workers int
	// Failover has comms ride out a fault for up to OutageTimeout.
	Failover                                    bool
	ConnectTimeout, OutageTimeout, StallTimeout time.Duration
	Log                                         log.Logger
	Alert                                       log.Alerter
	Guard                                       fault.Guard
	// Channel opens the control channel, which reports to the given host.
	Channel func(control.Host) control.Channel

	// clock is set by a simulation, which then stands in for the engine's threads.
	clock func() time.Time
}

// Engine holds a process's devices and comms.
type Engine struct {
	config  Config
	channel control.Channel
	devices []*Device
	rails   []*rail

	housekeepers [paces]housekeeper
	routes       routeBook
	totals       totals
	lastComm     atomic.Uint64
	awakeWorkers atomic.Int32
	halted       atomic.Bool
	threads      sync.WaitGroup

	mu        sync.Mutex
	listeners map[uint64]*Listener
	attempts  map[rawHandle]*attempt
	comms     map[*comm]struct{}
}

var errHalted = fault.Internal.Errorf("weft has stopped")

// New returns an engine with the given devices. It opens no lane and no port
// before a comm needs it.
func New(config Config, devices []DeviceSpec) *Engine {
	e := &Engine{
		config:    config,
		listeners: map[uint64]*Listener{}, attempts: map[rawHandle]*attempt{}, comms: map[*comm]struct{}{},
	}
	for at := range paces {
		e.housekeepers[at].engine, e.housekeepers[at].pace = e, at
	}
	for _, spec := range devices {
		for _, backend := range spec.Rails {
			e.rails = append(e.rails, newRail(e, backend, len(e.rails)))
		}
	}
	for _, spec := range devices {
		e.devices = append(e.devices, &Device{
			engine: e, rails: e.railsOf(spec.Rails), standbys: e.railsOf(spec.Standbys), far: e.railsOf(spec.Far),
			registrations: map[memoryKey]*registration{},
		})
	}
	e.routes.engine, e.routes.of, e.routes.heard, e.routes.told = e, map[route]*health{}, map[route]hearing{}, map[route]telling{}
	if config.Failover {
		e.watchLinks()
	}
	e.channel = config.Channel(reception{e})
	return e
}

func (e *Engine) railsOf(backends []transport.Rail) (rails []*rail) {
	for _, backend := range backends {
		rails = append(rails, e.rails[slices.IndexFunc(e.rails, func(r *rail) bool { return r.backend == backend })])
	}
	return rails
}

func (e *Engine) now() time.Time {
	if e.simulated() {
		return e.config.clock()
	}
	return time.Now()
}

func (e *Engine) simulated() bool { return e.config.clock != nil }

// Devices returns the devices, in the order of their specs.
func (e *Engine) Devices() []*Device { return e.devices }

// Drain closes every comm, and waits up to patience for the peers that still
// lack something which was reported done here.
func (e *Engine) Drain(patience time.Duration) {
	var owing []*comm
	for _, c := range e.openComms() {
		if c.leave() {
			owing = append(owing, c)
		}
	}
	deadline := time.After(patience)
	for _, c := range owing {
		select {
		case <-c.parted:
		case <-deadline:
			return
		}
	}
}

// Halt stops all polling, so that no back end is entered again, and hangs up on
// every peer. It takes no lock of a comm, and is safe after a panic.
func (e *Engine) Halt() {
	e.halted.Store(true)
	e.channel.Close()
	for _, r := range e.rails {
		r.halt()
	}
	e.threads.Wait()
}

// Fence halts the engine and closes its back ends. If it returns nil, neither a
// thread nor a NIC touches the host's memory again. It trusts no comm's state,
// and so is the way to a fence after a panic.
func (e *Engine) Fence() error {
	e.Halt()
	for _, c := range e.openComms() {
		c.locked(func() { c.sealed = true }) // the control channel may be delivering a last message
	}
	// A shared endpoint can take half a second.
	errs := make([]error, len(e.rails))
	var closing sync.WaitGroup
	for i, r := range e.rails {
		closing.Go(func() { errs[i] = r.close() })
	}
	closing.Wait()
	return errors.Join(errs...)
}

// Close is Fence, and frees the engine's memory. No call may overlap it.
func (e *Engine) Close() error {
	err := e.Fence()
	for _, r := range e.rails {
		err = errors.Join(err, r.pool.Close())
	}
	return err
}

func (e *Engine) openComms() []*comm {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.comms))
}

func (e *Engine) enrol(c *comm) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.comms[c] = struct{}{}
}

func (e *Engine) forget(c *comm) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.comms, c)
}
