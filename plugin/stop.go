package plugin

import (
	"errors"
	"time"

	"weft/internal/fault"
	"weft/internal/guard"
	"weft/internal/log"
)

// ErrExiting answers calls that NCCL's threads make while the process exits.
// It deserves no message, and a data call treats it as "not yet".
var ErrExiting = errors.New("the process is exiting")

// Exit delivers what was reported sent, then leaves the back ends alone for
// good: their libraries are about to run their destructors.
func (p *Plugin) Exit() {
	defer p.monitor.flush()
	engine := p.engine.Load()
	if engine == nil || !p.stopped.CompareAndSwap(nil, ErrExiting) {
		return
	}
	within(exitPatience+haltPatience, func() {
		p.setUp.Lock()
		defer p.setUp.Unlock()
		engine.Drain(exitPatience)
	})
	within(haltPatience, engine.Halt)
}

// Panicked stops the plugin, whose state can no longer be trusted. Every later
// call fails, and peers see their connections end.
func (p *Plugin) Panicked(cause error) {
	if !p.stopped.CompareAndSwap(nil, cause) {
		return
	}
	if fault.FirstReport(cause) {
		p.log.Logf(log.Error, "%v", cause)
	}
	if engine := p.engine.Load(); engine != nil {
		ignorePanics.Go(engine.Halt) // it waits for the thread that panicked
	}
}

// ignorePanics guards work that is itself the answer to a panic, or to exit.
var ignorePanics = guard.Guard(func(error) {})

func within(patience time.Duration, work func()) {
	done := make(chan struct{})
	ignorePanics.Go(func() {
		defer close(done)
		work()
	})
	select {
	case <-done:
	case <-time.After(patience):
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

// tearDown runs a close or a deregistration. It never fails: NCCL would skip
// the rest of its clean-up.
func (p *Plugin) tearDown(work func() error) {
	if p.enter() != nil {
		// The caller may free its memory next, so all polling must have ended.
		if engine := p.engine.Load(); engine != nil && !errors.Is(p.stopped.Load(), ErrExiting) {
			within(haltPatience, engine.Halt)
		}
		return
	}
	defer p.leave()
	if err := work(); err != nil {
		p.Report(err)
	}
}
