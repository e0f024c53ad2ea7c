package shared

import (
	"errors"
	"fmt"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/wire"
	"weft/ofi/libfabric"
	"weft/ofi/provider"
)

const (
	// softwarePiece lets several workers share even NCCL's 512 KiB messages.
	softwarePiece = 128 << 10
	// A piece may complete only after a round trip, so one cannot fill a path.
	softwareDepth, hardwareDepth = 4, 8
	completionQueueSize          = 16 << 10
)

// rail is one NIC or interface. Each lane has a domain of its own.
type rail struct {
	about    transport.RailInfo
	info     *libfabric.Info
	traits   libfabric.Traits
	spec     libfabric.EndpointSpec
	tagged   bool
	confirms bool // each write, by a message
	overTCP  bool
	slotSize int
	// portableRegions says that a region has one name in every domain, and that
	// memory which is only sent from needs none.
	portableRegions bool
	gpuKind         libfabric.MemoryKind // HostMemory if the provider takes no other

	// mu also keeps registration apart from the opening and closing of endpoints.
	mu    sync.Mutex
	first *lane // opened with the rail, until OpenLane hands it out
	lanes map[*lane]struct{}

	// regions is written under both locks, so that a lane can look one up while
	// another is being pinned.
	regions struct {
		sync.RWMutex
		byName map[uint64]*region
	}
}

func openRail(c Config, o nicOffer, transfer config.OFITransfer, gpus *gpus) (*rail, error) {
	p := c.Provider
	r := &rail{
		about: o.about, info: o.info, traits: o.info.Traits(), tagged: transfer == config.TransferTagged, slotSize: p.Eager,
		spec:  libfabric.EndpointSpec{EventQueue: p.EventQueue, Completions: completionQueueSize},
		lanes: map[*lane]struct{}{},
	}
	r.confirms, r.overTCP = p.ConfirmsWrites && !r.tagged, p.Reach == provider.Interfaces
	r.regions.byName = map[uint64]*region{}
	if o.gpu {
		// A flush proves nothing unless it passes through the NIC.
		r.gpuKind, r.spec.Options = gpus.kind, []libfabric.Option{libfabric.NoSharedMemory}
	}
	if r.gpuKind == libfabric.CUDAMemory {
		r.spec.Options = append(r.spec.Options, libfabric.NoCUDACalls)
	}
	wholeLines, mayKeepLines := p.WholeLines[transfer]
	if mayKeepLines {
		r.spec.Options = append(r.spec.Options, wholeLines)
	}
	var err error
	if r.first, err = r.newLane(); err != nil {
		r.info.Free()
		return nil, err
	}
	r.describe(c, transfer)
	if mayKeepLines && r.first.ep.Accepted[wholeLines] {
		r.about.Tears = transport.TearsNothing
	}
	return r, nil
}

func (r *rail) describe(c Config, transfer config.OFITransfer) {
	a, p := &r.about, c.Provider
	a.Transport = fmt.Sprintf("ofi/%s/rdm/%s", p.Name, transfer)
	if p.Reach == provider.OneHost {
		a.Transport += fmt.Sprintf(" of libfabric %v within %s", c.Library.Version, c.Host)
	}
	a.MaxMessage = min(r.slotSize-headerSize, wire.HeaderSize+wire.MaxSmall)
	a.Tears, a.WriteDepth = p.TearsWritten, hardwareDepth
	if r.tagged {
		a.Tears = p.TearsTagged
	}
	if p.Reach != provider.NICs {
		a.Tears, a.PieceSize, a.WriteDepth = transport.TearsLines, softwarePiece, softwareDepth
		// Workers bring more domains, and a region must have one name in all of them.
		r.portableRegions = !r.traits.LocalRegions && !r.traits.ProviderKeys && !r.traits.BoundRegions
		a.CopiesOnCPU, a.SyscallPerPost = r.portableRegions, r.portableRegions
		a.KernelRoutes, a.IgnoresTrafficClass = r.portableRegions, r.portableRegions
	}
}

func (r *rail) Info() transport.RailInfo { return r.about }

func (r *rail) OpenLane() (transport.Lane, error) {
	l, err := r.nextLane()
	switch {
	case err != nil:
		return nil, err
	case r.about.GPU || r.about.DMABuf:
		return flushingLane{l}, nil
	}
	return l, nil
}

func (r *rail) nextLane() (l *lane, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l, r.first = r.first, nil; l != nil {
		return l, nil
	}
	if !r.portableRegions {
		return nil, fmt.Errorf("%s has one lane only", r.about.Name)
	}
	return r.newLane()
}

// newLane opens a lane that has all of the rail's regions.
func (r *rail) newLane() (*lane, error) {
	l := &lane{rail: r, paths: map[alias]*path{}, loops: map[*path]struct{}{}}
	r.lanes[l] = struct{}{}
	if err := l.open(); err != nil {
		return nil, errors.Join(err, r.closeLane(l))
	}
	return l, nil
}

// openEndpoint gives the lane an endpoint, and the regions that it lacks.
func (r *rail) openEndpoint(l *lane) (err error) {
	ep, err := l.domain.OpenEndpoint(r.spec)
	if err != nil {
		return err
	}
	l.ep, l.secret = ep, newSecret()
	for _, g := range r.regions.byName {
		err = errors.Join(err, g.enter(l))
	}
	return err
}

// openSuccessor follows closeEndpoint. tcp's domain keeps the sockets that the old
// endpoint had accepted, and uses the freed endpoint when a caller speaks. So there
// the lane gets a new domain too.
func (r *rail) openSuccessor(l *lane) error {
	if r.overTCP {
		fresh, err := libfabric.OpenSharedDomain(r.info)
		if err != nil {
			return err
		}
		err = errors.Join(r.withdrawRegions(l), l.domain.Close())
		if l.domain = fresh; err != nil {
			return err
		}
	}
	return r.openEndpoint(l)
}

func (r *rail) closeEndpoint(l *lane) (err error) {
	if r.traits.BoundRegions {
		err = r.withdrawRegions(l)
	}
	if l.ep != nil {
		if failure := l.ep.Close(); !errors.Is(failure, libfabric.ErrClosed) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (r *rail) withdrawRegions(l *lane) (err error) {
	for _, g := range r.regions.byName {
		err = errors.Join(err, g.leave(l))
	}
	return err
}

func (r *rail) closeLane(l *lane) error {
	delete(r.lanes, l)
	err := errors.Join(r.closeEndpoint(l), r.withdrawRegions(l))
	if l.domain != nil {
		err = errors.Join(err, l.domain.Close())
	}
	if l.sleeper != nil {
		err = errors.Join(err, l.sleeper.Close())
	}
	return err
}

func (r *rail) Halt() {}

func (r *rail) Close() (err error) {
	if r.first != nil {
		err = r.first.Close()
	}
	r.info.Free()
	return err
}
