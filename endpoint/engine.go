// Package endpoint is weft's engine: it connects comms, matches sends with
// receives, and spreads the bytes over the paths of any back end.
//
// A comm only decides what is to be sent. Each of its paths pulls that work
// from it while the path's lane is locked, and hands the lane's events back.
// So locks nest in one order, lane before comm, and no comm is locked during a
// system call.
package endpoint

import (
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/guard"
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
	Guard                                       guard.Guard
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

// New returns an engine with one device for each group of rails. It opens no
// lane and no port before a comm needs it.
func New(config Config, groups [][]Rail) *Engine {
	e := &Engine{
		config:    config,
		listeners: map[uint64]*Listener{}, attempts: map[rawHandle]*attempt{}, comms: map[*comm]struct{}{},
	}
	for at := range paces {
		e.housekeepers[at].engine, e.housekeepers[at].pace = e, at
	}
	for _, group := range groups {
		device := &Device{engine: e, registrations: map[memoryKey]*registration{}}
		for _, backend := range group {
			r := newRail(e, backend, len(e.rails))
			device.rails, e.rails = append(device.rails, r), append(e.rails, r)
		}
		e.devices = append(e.devices, device)
	}
	e.routes.engine, e.routes.of, e.routes.heard = e, map[route]*health{}, map[route]hearing{}
	if config.Failover {
		e.assignStandbys()
		e.watchLinks()
	}
	e.channel = config.Channel(reception{e})
	return e
}

func (e *Engine) now() time.Time {
	if e.simulated() {
		return e.config.clock()
	}
	return time.Now()
}

func (e *Engine) simulated() bool { return e.config.clock != nil }

// Devices returns the devices, in the order of their groups.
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

// Close halts the engine and frees its back ends.
func (e *Engine) Close() error {
	e.Halt()
	var first error
	for _, r := range e.rails {
		if err := r.close(); first == nil {
			first = err
		}
	}
	return first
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
