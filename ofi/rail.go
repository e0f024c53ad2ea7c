package ofi

import (
	"errors"
	"net/netip"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// pieceSize lets several workers share even NCCL's 512 KiB messages.
const pieceSize = 128 << 10

// rail is one interface. Each of its lanes has a domain to itself, because tcp
// holds a domain's lock through every system call.
type rail struct {
	// opened is the interface as it was at the start.
	opened   netif.Interface
	nic      *netif.Tracker
	info     *libfabric.Info
	listener listener
	// stripeDepth is the WriteDepth of a rail that shares a device, and otherwise zero.
	stripeDepth int

	mu      sync.Mutex // also guards each region's exposed
	domains map[*libfabric.Domain]struct{}
	regions map[*region]struct{}
}

func newRail(c Config, nic netif.Interface, info *libfabric.Info) *rail {
	r := &rail{opened: nic, nic: netif.Track(nic), info: info, domains: map[*libfabric.Domain]struct{}{}, regions: map[*region]struct{}{}}
	r.listener.init(c, r)
	return r
}

func (r *rail) Info() transport.RailInfo {
	nic := r.opened
	info := transport.RailInfo{
		Name: nic.Name, Transport: "ofi/tcp",
		PCIPath: nic.PCIPath, GUID: uint64(nic.Index), SpeedMbps: nic.SpeedMbps, StartsDown: nic.Spare,
		CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, IgnoresTrafficClass: true,
		Tears: transport.TearsLines, MaxMessage: maxMessage, MinPiece: pieceSize, MaxPiece: 2 * pieceSize,
		// A write completes once the socket has it, so one keeps a path busy.
		WriteDepth: 1,
	}
	if r.stripeDepth > 0 {
		// Messages finish in order, so what a slow rail holds must be little.
		info.WriteDepth, info.MinPiece, info.MaxPiece = r.stripeDepth, pieceSize/2, pieceSize
	}
	return info
}

func (r *rail) Attachment() wire.Attachment {
	nic := r.nic.Now()
	return netif.Attachment(nic.Name, nic.Addr)
}

func (r *rail) Egress(peer netip.Addr) transport.Egress {
	nic := r.nic.Now()
	return netif.EgressOf(nic.Name, nic.Addr, peer)
}

func (r *rail) WatchLink(changed func(up bool)) { r.nic.Notify(changed) }

// Stripe makes writes complete on delivery. Otherwise the socket buffers of a
// slow rail would take as many pieces as a fast rail.
func (r *rail) Stripe(workers int) {
	// This many of a comm's pieces bridge a round trip, and are an eighth at
	// most of what NCCL keeps in flight.
	const piecesOnRail = 4
	r.stripeDepth = max(piecesOnRail/max(workers, 1), 1)
}

// region is writable memory, exposed under one key in every domain.
type region struct {
	rail    *rail
	memory  []byte
	key     uint64
	exposed map[*libfabric.Domain]libfabric.Region
}

// unregistered is memory that is only sent from, which tcp need not know of.
type unregistered struct{}

func (unregistered) Target() wire.Target { return wire.Target{} }
func (unregistered) Close() error        { return nil }

func (r *rail) Register(memory transport.Memory) (transport.Region, error) {
	if !memory.Writable {
		return unregistered{}, nil
	}
	g := &region{rail: r, memory: memory.Bytes, key: sys.RandomUint64(), exposed: map[*libfabric.Domain]libfabric.Region{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	for domain := range r.domains {
		if err := g.exposeLocked(domain); err != nil {
			return nil, errors.Join(err, g.withdrawAllLocked())
		}
	}
	r.regions[g] = struct{}{}
	return g, nil
}

func (g *region) Target() wire.Target { return wire.Target{Key: g.key} }

func (g *region) Close() error {
	g.rail.mu.Lock()
	defer g.rail.mu.Unlock()
	delete(g.rail.regions, g)
	return g.withdrawAllLocked()
}

func (g *region) exposeLocked(domain *libfabric.Domain) error {
	exposed, err := domain.Expose(g.memory, g.key)
	if err == nil {
		g.exposed[domain] = exposed
	}
	return err
}

func (g *region) withdrawLocked(domain *libfabric.Domain) error {
	exposed, found := g.exposed[domain]
	if !found {
		return nil
	}
	delete(g.exposed, domain)
	return exposed.Close()
}

func (g *region) withdrawAllLocked() (err error) {
	for domain := range g.exposed {
		err = errors.Join(err, g.withdrawLocked(domain))
	}
	return err
}

// openDomain opens a domain that has all of the rail's regions.
func (r *rail) openDomain() (*libfabric.Domain, error) {
	domain, err := libfabric.OpenDomain(r.info)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.domains[domain] = struct{}{}
	for g := range r.regions {
		err = errors.Join(err, g.exposeLocked(domain))
	}
	r.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, r.closeDomain(domain))
	}
	return domain, nil
}

func (r *rail) closeDomain(domain *libfabric.Domain) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.domains, domain)
	for g := range r.regions {
		err = errors.Join(err, g.withdrawLocked(domain))
	}
	return errors.Join(err, domain.Close())
}

func (r *rail) Close() error {
	err := r.listener.close()
	r.info.Free()
	return err
}

func (r *rail) Halt() { r.listener.halt() }
