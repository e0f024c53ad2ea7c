package plugin

import (
	"errors"
	"time"

	"go.uber.org/atomic"

	"weft/internal/fault"
	"weft/internal/log"
)

// ErrExiting answers calls that NCCL's threads make while the process exits.
// It deserves no message, and a data call treats it as "not yet".
var ErrExiting = errors.New("the process is exiting")

// Exit delivers what was reported sent, then leaves the back ends alone for
// good: their libraries are about to run their destructors.
func (p *Plugin) Exit() {
	defer p.monitor.flush()
	if agent := p.agent.Load(); agent != nil {
		agent.Exit()
	}
	engine := p.engine.Load()
	if engine == nil {
		return
	}
	if !p.stopped.CompareAndSwap(nil, ErrExiting) {
		_ = p.fenceIfPanicked() // the memory goes with the process
		return
	}
	runWithTimeout(drainTimeout+haltTimeout, func() {
		p.setUp.Lock()
		defer p.setUp.Unlock()
		engine.Drain(drainTimeout)
	})
	runWithTimeout(haltTimeout, engine.Halt)
}

// Panicked stops the plugin, whose state can no longer be trusted. Every later
// call fails, and peers see their connections end.
func (p *Plugin) Panicked(cause error) {
	if !p.stopped.CompareAndSwap(nil, cause) {
		return
	}
	if fault.FirstReport(cause) {
		p.log.Logf(log.Error, "%v", cause)
		p.alert.Alertf(log.Error, "panic", "stopped on %s, and every later call fails: %v", hostname(), cause)
	}
	ignorePanics.Go(func() { _ = p.fenced() }) // it waits for the thread that panicked
}

// fence closes the back ends. Halting is not enough, as a NIC writes by itself.
func (p *Plugin) fence() error {
	engine := p.engine.Load()
	if engine == nil {
		return nil
	}
	outcome := atomic.NewError(errors.New("a thread of weft's is stuck"))
	runWithTimeout(fenceTimeout, func() {
		engine.Halt() // at once, though a call may still be setting something up
		p.setUp.Lock()
		defer p.setUp.Unlock()
		outcome.Store(engine.Fence())
	})
	if err := outcome.Load(); err != nil {
		return fault.Internal.Errorf("after an internal error, weft cannot make sure that no NIC touches registered memory: %w", err)
	}
	return nil
}

func (p *Plugin) fenceIfPanicked() error {
	if stopped := p.stopped.Load(); stopped == nil || errors.Is(stopped, ErrExiting) {
		return nil
	}
	return p.fenced()
}

// ignorePanics guards work that is itself the answer to a panic, or to exit.
var ignorePanics = fault.Guard(func(error) {})

func runWithTimeout(timeout time.Duration, work func()) {
	done := make(chan struct{})
	ignorePanics.Go(func() {
		defer close(done)
		work()
	})
	select {
	case <-done:
	case <-time.After(timeout):
	}
}

// enter admits a call that sets something up. Unless it fails, the caller must
// call leave.
func (p *Plugin) enter() error {
	if err := p.stopped.Load(); err != nil {
		return err
	}
	p.setUp.RLock()
	err := p.stopped.Load()
	if err != nil {
		p.leave()
	}
	return err
}

func (p *Plugin) leave() { p.setUp.RUnlock() }

// tearDown runs a close or a deregistration, after which the caller may free its
// memory. It fails only if that is not safe, as NCCL then skips the rest of its clean-up.
func (p *Plugin) tearDown(work func() error) error {
	fault.Guard(p.Panicked).Run(func() {
		if p.enter() != nil {
			return
		}
		defer p.leave()
		if err := work(); err != nil && fault.FirstReport(err) {
			p.log.Logf(log.Error, "%v", err)
		}
	})
	return p.fenceIfPanicked()
}
