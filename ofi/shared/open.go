// Package shared is libfabric's shape for HPC and cloud fabrics: each lane has
// one FI_EP_RDM endpoint, however many comms come and go, and a path is only a
// peer's address and a number there.
//
// Everything but a remote write travels as a tagged message, the one service
// that every provider has. No order is assumed between any two operations.
package shared

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/wire"
	"weft/ofi/libfabric"
	"weft/ofi/provider"
)

// Config is what the shape needs.
type Config struct {
	Library    *libfabric.Library
	Provider   provider.Provider
	Interfaces []netif.Interface
	Settings   config.Settings
	Host       string
}

// Found is what Open found.
type Found struct {
	Rails    []transport.Rail
	Transfer config.OFITransfer
	// GPUDirect says, for each NIC, whether it reaches GPU memory.
	GPUDirect []gdr.Result
	// LeftOut says why each of the other NICs could not be opened.
	LeftOut []error
}

// ErrAbsent says that the provider offers nothing on this host.
var ErrAbsent = errors.New("it offers no shared endpoints here")

// Open returns the provider's rails. Each opens its endpoint on first use, as an endpoint
// can pin tens of megabytes, and a rank uses few of its host's NICs.
func Open(c Config) (Found, error) {
	gpus := newGPUs(c)
	nics, transfer, err := c.findBest(gpus.wanted)
	if err != nil {
		return Found{}, err
	}
	found := Found{Transfer: transfer}
	trials := trials{gpus: gpus, alone: len(nics) == 1, instance: instanceOf(c)}
	for i, nic := range nics {
		r := newRail(c, nic, transfer, gpus)
		result, err := trials.run(r)
		if err != nil {
			err = errors.Join(err, r.Close())
		}
		switch {
		case errors.Is(err, errEmulatedWrites):
			freeAll(nics[i+1:])
			c.Provider.Transfer = config.TransferTagged
			return Open(c)
		case err != nil:
			found.LeftOut = append(found.LeftOut, fmt.Errorf("open %s on %s: %w", nic.desc.Name, c.Provider.Name, c.explain(err)))
			continue
		case c.Provider.GPU:
			found.GPUDirect = append(found.GPUDirect, result)
		}
		found.Rails = append(found.Rails, r)
	}
	if len(found.Rails) == 0 {
		return Found{}, found.LeftOut[0]
	}
	return found, nil
}

func (c Config) explain(err error) error {
	if refusal, refused := errors.AsType[*libfabric.DomainError](err); refused && c.Provider.WhyNoDomain != nil {
		if why := c.Provider.WhyNoDomain(c.Library.Version, refusal.Code); why != "" {
			return fmt.Errorf("%w. %s", err, why)
		}
	}
	return fault.Explain(err)
}

// candidate is a provider's description of one rail, and what the host knows of it.
type candidate struct {
	info *libfabric.Info
	desc transport.RailInfo
	gpu  bool
}

// findBest does without GPU memory, and then without remote writes, if the
// provider lacks them and the user has not insisted.
func (c Config) findBest(gpu bool) ([]candidate, config.OFITransfer, error) {
	transfer := cmp.Or(c.Settings.OFITransfer, c.Provider.Transfer)
	query := libfabric.Query{
		Provider: c.Provider.Name, Writes: transfer == config.TransferWrite, GPU: gpu, OneHost: c.Provider.Reach == provider.OneHost,
	}
	nics, err := c.find(query)
	if err != nil && gpu {
		query.GPU = false
		nics, err = c.find(query)
	}
	if err == nil || !query.Writes || c.Provider.WritesOnly {
		return nics, transfer, err
	}
	forced := c.Settings.OFITransfer
	c.Settings.OFITransfer = config.TransferTagged
	if nics, transfer, err = c.findBest(gpu); err == nil && forced != config.TransferAuto {
		freeAll(nics)
		return nil, "", fault.Usage.Errorf("%s=write, but %s has no remote writes with CQ data here. Unset it", config.EnvOFITransfer, c.Provider.Name)
	}
	return nics, transfer, err
}

func (c Config) find(query libfabric.Query) (nics []candidate, err error) {
	if c.Provider.Reach != provider.Interfaces {
		infos, err := c.usable(query, netip.Addr{})
		for index, info := range infos {
			nics = append(nics, candidate{info, describeNIC(info.Traits(), index), query.GPU})
		}
		return nics, err
	}
	for _, nic := range c.Interfaces {
		infos, err := c.usable(query, nic.Addr)
		if err != nil {
			freeAll(nics)
			return nil, fmt.Errorf("%s (%v): %w", nic.Name, nic.Addr, err)
		}
		for _, other := range infos[1:] {
			other.Free()
		}
		nics = append(nics, candidate{info: infos[0], desc: transport.RailInfo{
			Name: nic.Name, PCIPath: nic.PCIPath, GUID: uint64(nic.Index), SpeedMbps: nic.SpeedMbps,
		}})
	}
	return nics, nil
}

// usable returns the domains whose limits admit the protocol.
func (c Config) usable(query libfabric.Query, local netip.Addr) (infos []*libfabric.Info, err error) {
	query.Local = local
	all, err := c.Library.FindShared(query)
	for index, info := range all {
		switch t := info.Traits(); {
		case !c.Provider.Offers(t.Domain, index):
		case t.TagBits < tagBits || t.MaxTransfer < wire.MaxPiece || query.Writes && t.DataBits < dataBits:
			err = fmt.Errorf("%s has tags of %d bits, CQ data of %d bits and messages of %d bytes; weft needs %d, %d and %d",
				t.Domain, t.TagBits, t.DataBits, t.MaxTransfer, tagBits, dataBits, wire.MaxPiece)
		default:
			infos = append(infos, info)
			continue
		}
		info.Free()
	}
	if len(infos) == 0 {
		return nil, fmt.Errorf("%w (%w)", ErrAbsent, cmp.Or(err, errors.New("it lists no NIC")))
	}
	return infos, nil
}

func describeNIC(t libfabric.Traits, index int) transport.RailInfo {
	desc := transport.RailInfo{Name: t.Domain, GUID: uint64(index + 1), SpeedMbps: t.SpeedMbps}
	if t.PCIAddress != "" {
		desc.PCIPath = sysroot.Live.PCIPath("/sys/bus/pci/devices/" + t.PCIAddress)
	}
	return desc
}

func freeAll(nics []candidate) {
	for _, nic := range nics {
		nic.info.Free()
	}
}
