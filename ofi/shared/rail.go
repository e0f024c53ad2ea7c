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
	// hardwarePiece keeps a short message on one NIC: more would only add completions to wait for.
	hardwarePiece = 128 << 10
	// A piece may complete only after a round trip, so one cannot fill a path.
	softwareDepth, hardwareDepth = 4, 8
	completionQueueSize          = 16 << 10
)

// rail is one NIC or interface. Each lane has a domain of its own.
type rail struct {
	desc     transport.RailInfo
	provider provider.Provider
	info     *libfabric.Info
	traits   libfabric.Traits
	spec     libfabric.EndpointSpec
	// accepted holds the options of spec that desc relies on. Each endpoint must take them.
	accepted map[libfabric.Option]bool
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
	// as long as their domain. The first is opened with the rail, and gets its endpoint
	// when the rail is first used.
	lanes []*lane
	used  bool

	// regions is written under both locks, so that a lane can look one up while
	// another is being pinned.
	regions struct {
		sync.RWMutex
		byName map[uint64]*region
	}
}

func newRail(c Config, nic candidate, transfer config.OFITransfer, gpus *gpus) *rail {
	p := c.Provider
	r := &rail{
		desc: nic.desc, provider: p, info: nic.info, traits: nic.info.Traits(), tagged: transfer == config.TransferTagged, slotSize: p.Eager,
		spec: libfabric.EndpointSpec{EventQueue: p.EventQueue, Completions: completionQueueSize},
	}
	if p.OwnQueueSize {
		r.spec.Completions = 0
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
	if wholeLines, mayKeepLines := p.WholeLines[transfer]; mayKeepLines {
		r.spec.Options = append(r.spec.Options, wholeLines)
	}
	r.describe(c, transfer)
	return r
}

// relyOn takes the options that the provider accepts.
func (r *rail) relyOn(accepted map[libfabric.Option]bool) {
	r.accepted = accepted
	for _, wholeLines := range r.provider.WholeLines {
		if accepted[wholeLines] {
			r.desc.Tears = transport.TearsNothing
		}
	}
}

func (r *rail) describe(c Config, transfer config.OFITransfer) {
	a, p := &r.desc, c.Provider
	a.Transport = fmt.Sprintf("ofi/%s/rdm/%s", p.Name, transfer)
	if p.Reach == provider.OneHost {
		a.Transport += fmt.Sprintf(" of libfabric %v within %s", c.Library.Version, c.Host)
	}
	a.MaxMessage = min(r.slotSize-headerSize, wire.HeaderSize+wire.MaxSmall)
	a.Tears, a.MinPiece, a.WriteDepth = p.TearsWritten, hardwarePiece, hardwareDepth
	a.NeverStandsBy, a.Unreached = p.BlocksToConnect, p.Unreached
	a.SyscallPerPost, a.KernelRoutes, a.IgnoresTrafficClass = r.overTCP, r.overTCP, true
	if r.tagged {
		a.Tears, a.Expects = p.TearsTagged, p.ReceivesEarly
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
	case r.portableRegions:
		l, err = r.addLaneLocked()
	default:
		err = fmt.Errorf("%s has one lane only", r.desc.Name)
	}
	if err == nil {
		err = l.reopenLocked()
	}
	if err != nil {
		return nil, err
	}
	l.inService, r.used = true, true
	return l, nil
}

// use precedes the engine's first region. Until its first endpoint, efa would register that with shared memory too.
func (r *rail) use() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.used {
		err = r.lanes[0].reopenLocked()
		r.used = err == nil
	}
	return err
}

// addLaneLocked opens a lane that has no endpoint yet.
func (r *rail) addLaneLocked() (*lane, error) {
	l := &lane{rail: r, lock: new(sync.Mutex), broken: libfabric.ErrClosed, paths: map[shortID]*path{}, loops: map[*path]struct{}{}}
	l.slots, l.early = sys.NewSlotPool(slotsPerSlab, r.registerOwn), map[uint64]earlyReceive{}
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
	r.lanes, r.used = nil, true
	r.info.Free()
	return err
}
