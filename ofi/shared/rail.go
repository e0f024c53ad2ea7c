package shared

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/sys"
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
	desc     transport.RailInfo
	info     *libfabric.Info
	traits   libfabric.Traits
	spec     libfabric.EndpointSpec
	tagged   bool
	confirms bool // each write, by a message
	overTCP  bool
	netdev   string // the interface of traits.Address, if there is one
	slotSize int
	// portableRegions says that a region has one name in every domain, and that
	// memory which is only sent from needs none.
	portableRegions bool
	gpuKind         libfabric.MemoryKind // HostMemory if the provider takes no other

	// mu guards lanes, with each one's domain and inService, and the handles of regions.
	// It also keeps registration apart from the opening and closing of endpoints.
	mu sync.Mutex
	// lanes last as long as the rail, because a region's key and descriptor last only
	// as long as their domain. The first is opened with the rail.
	lanes []*lane

	// regions is written under both locks, so that a lane can look one up while
	// another is being pinned.
	regions struct {
		sync.RWMutex
		byName map[uint64]*region
	}
}

func openRail(c Config, nic candidate, transfer config.OFITransfer, gpus *gpus) (*rail, error) {
	p := c.Provider
	r := &rail{
		desc: nic.desc, info: nic.info, traits: nic.info.Traits(), tagged: transfer == config.TransferTagged, slotSize: p.Eager,
		spec: libfabric.EndpointSpec{EventQueue: p.EventQueue, Completions: completionQueueSize},
	}
	r.confirms, r.overTCP = p.ConfirmsWrites && !r.tagged, p.Reach == provider.Interfaces
	r.regions.byName, r.netdev = map[uint64]*region{}, interfaceOf(r.traits.Address)
	if p.Reach == provider.NICs {
		// A flush proves nothing unless it passes through the NIC. Shared memory also leaves its files behind.
		r.spec.Options = []libfabric.Option{libfabric.NoSharedMemory}
	}
	if nic.gpu {
		r.gpuKind = gpus.kind
	}
	if r.gpuKind == libfabric.CUDAMemory {
		r.spec.Options = append(r.spec.Options, libfabric.NoCUDACalls)
	}
	wholeLines, mayKeepLines := p.WholeLines[transfer]
	if mayKeepLines {
		r.spec.Options = append(r.spec.Options, wholeLines)
	}
	first, err := r.addLaneLocked() // nobody else has the rail yet
	if err != nil {
		r.info.Free()
		return nil, err
	}
	r.describe(c, transfer)
	if mayKeepLines && first.ep.Accepted[wholeLines] {
		r.desc.Tears = transport.TearsNothing
	}
	return r, nil
}

func (r *rail) describe(c Config, transfer config.OFITransfer) {
	a, p := &r.desc, c.Provider
	a.Transport = fmt.Sprintf("ofi/%s/rdm/%s", p.Name, transfer)
	if p.Reach == provider.OneHost {
		a.Transport += fmt.Sprintf(" of libfabric %v within %s", c.Library.Version, c.Host)
	}
	a.MaxMessage = min(r.slotSize-headerSize, wire.HeaderSize+wire.MaxSmall)
	a.Tears, a.WriteDepth = p.TearsWritten, hardwareDepth
	a.SyscallPerPost, a.KernelRoutes, a.IgnoresTrafficClass = r.overTCP, r.overTCP, true
	if r.tagged {
		a.Tears = p.TearsTagged
	}
	if p.Reach != provider.NICs {
		a.Tears, a.MinPiece, a.MaxPiece, a.WriteDepth = transport.TearsLines, softwarePiece, 2*softwarePiece, softwareDepth
		// Workers bring more domains, and a region must have one name in all of them.
		r.portableRegions = !r.traits.LocalRegions && !r.traits.ProviderKeys && !r.traits.BoundRegions
		a.CopiesOnCPU = r.portableRegions
	}
}

func (r *rail) Info() transport.RailInfo { return r.desc }

func (r *rail) OpenLane() (transport.Lane, error) {
	l, err := r.nextLane()
	switch {
	case err != nil:
		return nil, err
	case r.desc.GPU || r.desc.DMABuf:
		return flushingLane{l}, nil
	}
	return l, nil
}

// nextLane prefers a lane that is out of service, and gives it an endpoint if it has none.
func (r *rail) nextLane() (l *lane, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch i := slices.IndexFunc(r.lanes, func(l *lane) bool { return !l.inService }); {
	case i >= 0:
		l = r.lanes[i]
		err = l.reopenLocked()
	case r.portableRegions:
		l, err = r.addLaneLocked()
	default:
		err = fmt.Errorf("%s has one lane only", r.desc.Name)
	}
	if err != nil {
		return nil, err
	}
	l.inService = true
	return l, nil
}

// addLaneLocked opens a lane that has all of the rail's regions.
func (r *rail) addLaneLocked() (*lane, error) {
	l := &lane{rail: r, paths: map[shortID]*path{}, loops: map[*path]struct{}{}}
	l.slots = sys.NewSlotPool(slotsPerSlab, r.registerOwn)
	if err := l.openLocked(); err != nil {
		return nil, errors.Join(err, l.destroyLocked())
	}
	r.lanes = append(r.lanes, l)
	return l, nil
}

func (r *rail) Halt() {}

// Close leaves the lanes' buffers mapped, as a provider may cache their registrations.
func (r *rail) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.lanes {
		err = errors.Join(err, l.destroyLocked())
	}
	r.lanes = nil
	r.info.Free()
	return err
}
