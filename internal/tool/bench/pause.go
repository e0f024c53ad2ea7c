package bench

import "time"

// pausing sleeps after each poll that finds nothing. An emulated NIC works on the same cores as the ranks, and a
// spinning rank would take half of them from it.
type pausing struct {
	transport
	pause time.Duration
}

func (p pausing) sent() (bool, error) {
	done, err := p.transport.sent()
	p.unless(done)
	return done, err
}

func (p pausing) received() (bool, int, error) {
	done, size, err := p.transport.received()
	p.unless(done)
	return done, size, err
}

func (p pausing) unless(done bool) {
	if !done {
		time.Sleep(p.pause)
	}
}
