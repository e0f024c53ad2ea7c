package shared

// A lane has one endpoint at a time. A fence may replace it, and Lane.Close ends it.
// The domain, with its regions, and the lane's buffers stay for the next endpoint.
// The methods that end in Locked want the rail's mutex.

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/sys"
	"weft/ofi/libfabric"
)

// maxEndpoints bounds those that a lane ever opens, where each keeps a hardware context.
// An adapter has about one context for each core, for all of the host's processes.
const maxEndpoints = 4

func (l *lane) openLocked() (err error) {
	const noDescriptor = -1
	if l.sleeper, err = sys.NewSleeper(noDescriptor); err != nil {
		return err
	}
	if err := l.operations.init(); err != nil {
		return err
	}
	l.domain, err = libfabric.OpenSharedDomain(l.rail.info)
	return err
}

// openEndpointLocked gives the lane an endpoint, and the regions that it lacks.
func (l *lane) openEndpointLocked() error {
	r := l.rail
	if r.provider.KeepsContexts && l.endpoints == maxEndpoints {
		return fault.System.Errorf("%s is given up: its endpoint has been replaced %d times, and %s frees no endpoint's context",
			r.desc.Name, maxEndpoints-1, r.provider.Name)
	}
	defer r.provider.SelectAdapter(r.traits.Domain)()
	ep, err := l.domain.OpenEndpoint(r.spec)
	if errors.Is(err, unix.EBUSY) && r.provider.NoContext != "" {
		return fmt.Errorf("%w. %s", err, r.provider.NoContext)
	} else if err != nil {
		return err
	}
	l.ep, l.secret, l.condemned = ep, newSecret(), nil
	l.endpoints++
	for option, reliedOn := range r.accepted {
		if reliedOn && !ep.Accepted[option] {
			return fault.System.Errorf("%s lacks an ability that this host's first NIC has, and on which NCCL's settings rest", r.desc.Name)
		}
	}
	for _, g := range r.regions.byName {
		err = errors.Join(err, g.attachLocked(l))
	}
	return err
}

// openSuccessorLocked follows closeEndpointLocked. tcp's domain keeps the sockets that
// the old endpoint had accepted, and uses the freed endpoint when one of them has data.
// So there the lane gets a new domain too.
func (l *lane) openSuccessorLocked() error {
	if l.rail.overTCP && l.endpoints > 0 {
		fresh, err := libfabric.OpenSharedDomain(l.rail.info)
		if err != nil {
			return err
		}
		err = errors.Join(l.detachRegionsLocked(), l.domain.Close())
		if l.domain = fresh; err != nil {
			return err
		}
	}
	return l.openEndpointLocked()
}

// closeEndpointLocked ends all access to memory, and so every operation. Their paths
// fail with cause.
func (l *lane) closeEndpointLocked(cause error) (err error) {
	if l.isGreeting() {
		return l.greetingError()
	}
	if l.rail.traits.BoundRegions {
		err = l.detachRegionsLocked()
	}
	if l.ep != nil {
		if closeErr := l.ep.Close(); !errors.Is(closeErr, libfabric.ErrClosed) {
			err = errors.Join(err, closeErr)
		}
	}
	if err != nil {
		return err
	}
	for _, op := range l.operations.all {
		if op.state != free {
			l.release(op)
			op.path.fail(cause)
		}
	}
	l.outbox, l.secret = l.outbox[:0], 0
	clear(l.early)
	l.queueing.Store(false)
	return nil
}

func (l *lane) detachRegionsLocked() (err error) {
	for _, g := range l.rail.regions.byName {
		err = errors.Join(err, g.detachLocked(l))
	}
	return err
}

// Close takes the lane out of service until the next OpenLane.
func (l *lane) Close() error {
	lock := l.lock // the next OpenLane brings another
	lock.Lock()
	defer lock.Unlock()
	l.readBacklog()
	l.releaseLent()
	for _, pending := range l.events[l.delivered:] {
		releaseSlot(pending.slot)
	}
	l.events, l.delivered, l.broken = nil, 0, libfabric.ErrClosed

	l.rail.mu.Lock()
	defer l.rail.mu.Unlock()
	l.inService = false
	return l.closeEndpointLocked(errClosed)
}

// reopenLocked gives a lane that is out of service an endpoint, unless it has one.
func (l *lane) reopenLocked() error {
	if l.broken == nil {
		return nil
	}
	// An earlier attempt may have left an endpoint that lacks some regions.
	if err := l.closeEndpointLocked(errClosed); err != nil {
		return err
	}
	l.broken = l.openSuccessorLocked()
	return l.broken
}

func (l *lane) destroyLocked() error {
	if l.isGreeting() {
		return nil // a thread is in the provider, perhaps for ever
	}
	err := errors.Join(l.closeEndpointLocked(errClosed), l.detachRegionsLocked())
	if l.domain != nil {
		err = errors.Join(err, l.domain.Close())
	}
	if l.sleeper != nil {
		err = errors.Join(err, l.sleeper.Close())
	}
	return err
}
