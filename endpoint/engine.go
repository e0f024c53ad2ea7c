// Package endpoint is weft's engine: it connects comms, and moves their messages
// over the paths of any back end.
//
// The rules are in the packages beneath it: flow for messages, route for faults,
// poll for completion queues and mr for memory. This package wires them together,
// and is the only one with comm locks.
//
// A comm only decides what is to be sent. Each of its paths pulls that work
// while the path's lane is locked, and hands the lane's events back. So locks
// nest in one order, lane before comm, and no comm is locked while a path posts.
package endpoint

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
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
	// Site is equal for processes that share their network interfaces, or zero if that is not known.
	Site uint64
	// Workers is how many threads may copy large messages, on rails that copy on the CPU.
	Workers int
	// Failover has comms ride out a fault for up to OutageTimeout.
	Failover                                    bool
	ConnectTimeout, OutageTimeout, StallTimeout time.Duration
	// SilenceTimeout is how long a short route may be silent while an equal one works.
	SilenceTimeout time.Duration
	Log            log.Logger
	Alert          log.Alerter
	Guard          fault.Guard
	// Channel opens the control channel, which reports to the given host.
	Channel func(control.Host) control.Channel

	// clock is set by a simulation, which then does the work of the engine's threads.
	clock func() time.Time
}

// Engine holds a process's devices and comms.
type Engine struct {
	config  Config
	channel control.Channel
	devices []*Device
	rails   []*rail
	threads poll.Threads
	timers  [periods]*timer
	started time.Time

	callers   callers
	comms     commSet
	listeners listenerTable
	attempts  attemptTable
	totals    totals
	budgets   struct {
		sync.Mutex
		of map[wire.Peer]*flow.Budget
	}
	health struct {
		sync.Mutex
		route.Health
	}
}

// New returns an engine with the given devices. It opens no lane and no port
// before a comm needs it.
func New(config Config, devices []DeviceSpec) *Engine {
	simulated := config.clock != nil
	if !simulated {
		config.clock = time.Now
	}
	e := &Engine{config: config, threads: poll.Threads{Workers: config.Workers, Guard: config.Guard, Log: config.Log, Manual: simulated}}
	e.started = e.now()
	e.budgets.of = map[wire.Peer]*flow.Budget{}
	for period := range periods {
		if e.timers[period] = newTimer(period); !simulated {
			config.Guard.Go(e.timers[period].run)
		}
	}
	for _, spec := range devices {
		for _, backend := range spec.Rails {
			e.addRail(backend)
		}
	}
	for _, spec := range devices {
		for _, backend := range spec.Standbys {
			e.addRail(backend)
		}
	}
	for _, r := range e.rails {
		r.pool = mr.NewPool(len(e.rails))
	}
	for _, spec := range devices {
		e.devices = append(e.devices, newDevice(e, spec))
	}
	if config.Failover {
		e.watchLinks()
	}
	e.channel = config.Channel(&e.listeners)
	return e
}

func (e *Engine) now() time.Time { return e.config.clock() }

// uptime takes half as long as now, which also reads the wall clock.
func (e *Engine) uptime() time.Duration {
	if e.threads.Manual {
		return e.now().Sub(e.started)
	}
	return time.Since(e.started)
}

func (e *Engine) withHealth(do func(*route.Health)) {
	e.health.Lock()
	defer e.health.Unlock()
	do(&e.health.Health)
}

func (e *Engine) budgetOf(peer wire.Peer) *flow.Budget {
	e.budgets.Lock()
	defer e.budgets.Unlock()
	if e.budgets.of[peer] == nil {
		e.budgets.of[peer] = &flow.Budget{}
	}
	return e.budgets.of[peer]
}

// Devices returns the devices, in the order of their specs.
func (e *Engine) Devices() []*Device { return e.devices }

// Drain closes every comm, and waits up to timeout for the peers that still
// lack something which was reported done here.
func (e *Engine) Drain(timeout time.Duration) {
	var owing []*comm
	for _, c := range e.comms.list() {
		if c.closeLocal() {
			owing = append(owing, c)
		}
	}
	deadline := time.After(timeout)
	for _, c := range owing {
		select {
		case <-c.unregistered:
		case <-deadline:
			return
		}
	}
}

// Halt stops all polling, so that no back end is entered again, and hangs up on
// every peer. It takes no lock of a comm, and is safe after a panic.
func (e *Engine) Halt() {
	e.threads.Halt()
	e.channel.Close()
	for _, t := range e.timers {
		t.stop()
	}
	for _, r := range e.rails {
		r.lanes.Halt()
		r.Halt()
	}
	e.threads.Wait()
}

// Fence halts the engine and closes its back ends. If it returns nil, neither a
// thread nor a NIC touches the host's memory again. It trusts no comm's state,
// and so is the way to a fence after a panic.
func (e *Engine) Fence() error {
	e.Halt()
	for _, c := range e.comms.list() {
		// The control channel may be delivering a last message.
		c.mu.SpinMutex.Lock()
		c.life.advance(closed, poll.ErrHalted)
		c.mu.Unlock()
	}
	// A shared endpoint can take half a second.
	errs := make([]error, len(e.rails))
	var closing sync.WaitGroup
	for i, r := range e.rails {
		closing.Go(func() { errs[i] = r.lanes.Close() })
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

// commSet holds the comms that still talk to their peers.
type commSet struct {
	lastNumber atomic.Uint64

	mu    sync.Mutex
	comms map[*comm]struct{}
}

func (s *commSet) add(c *comm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.comms == nil {
		s.comms = map[*comm]struct{}{}
	}
	s.comms[c] = struct{}{}
}

// remove reports whether c was there.
func (s *commSet) remove(c *comm) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.comms[c]
	delete(s.comms, c)
	return found
}

// list is in the order of their making, so that a simulation replays.
func (s *commSet) list() []*comm {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.comms), func(a, b *comm) int { return cmp.Compare(a.number, b.number) })
}
