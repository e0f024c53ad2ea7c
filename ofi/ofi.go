// Package ofi is the libfabric back end. It has two shapes. On the tcp provider
// each path is a connected endpoint, because closing one is the only quick fence
// that tcp has; that shape is this package. Every other provider gets the shape
// of package shared.
package ofi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"weft/endpoint/transport"
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/ofi/libfabric"
	"weft/ofi/provider"
	"weft/ofi/shared"
)

// Config is what the back end needs.
type Config struct {
	Interfaces []netif.Interface
	Settings   config.Settings
	Ports      config.PortRange
	// Host names this machine.
	Host  string
	Guard fault.Guard
	// FabricsOnly leaves out tcp, for a caller that has its own.
	FabricsOnly bool
	// SharedOverTCP lifts that refusal, for tests of shared endpoints on a real provider.
	SharedOverTCP bool
}

// Backend is what Open found.
type Backend struct {
	// Provider says which provider and release carry the traffic, and how.
	Provider string
	Rails    []transport.Rail
	// Fabric says that the rails are RDMA NICs, and neither sockets nor shared memory.
	Fabric bool
	// GPUDirect says, for each NIC that might, whether it reaches GPU memory.
	GPUDirect []gdr.Result
	Warnings  []string
	// Defaults are the variables that were set for libfabric.
	Defaults []provider.Default
	// Fallbacks say which better providers have hardware here, and why they do not work.
	Fallbacks []string
}

// WasAskedFor reports whether the settings name libfabric, or a way to use it. To
// leave out its tcp provider counts, as that forbids a fallback to TCP.
func WasAskedFor(s config.Settings) bool {
	return s.Backend == config.BackendOFI || s.OFIEndpoint != config.EndpointAuto || s.OFITransfer != config.TransferAuto ||
		provider.Filter(s.Provider).Chooses() || ForbidsTCP(s)
}

func isTCP(p provider.Provider) bool { return p.Connects }

// Hardware names the allowed providers whose NICs the host shows. It does not load libfabric.
func Hardware(s config.Settings) (names []string) {
	for _, p := range provider.Filter(s.Provider).Candidates(0) {
		if p.Present() {
			names = append(names, p.Name)
		}
	}
	return names
}

// BeatsVerbs reports whether an allowed provider is made for all of the host's RDMA devices,
// and the user has not chosen among those for verbs.
func BeatsVerbs(s config.Settings, devices []rdma.Device) bool {
	return len(s.IB.HCA.Entries) == 0 && slices.ContainsFunc(provider.Filter(s.Provider).Candidates(0), func(p provider.Provider) bool {
		return p.BeatsVerbsOn != "" && p.Present() && !slices.ContainsFunc(devices, func(d rdma.Device) bool { return d.Driver != p.BeatsVerbsOn })
	})
}

func (c Config) fallback(providerName string, cause error) string {
	return fmt.Sprintf("%s has hardware for %s, but cannot use it: %v", c.Host, providerName, cause)
}

// Open returns the rails of the best provider that works. With an error it still
// returns the Fallbacks. Call it on NCCL's thread, where the rank's GPU is current.
func Open(c Config) (Backend, error) {
	library, err := libfabric.Load()
	if err != nil {
		var failed Backend
		for _, name := range Hardware(c.Settings) {
			failed.Fallbacks = append(failed.Fallbacks, c.fallback(name, err))
		}
		missing := advice.From(advice.Other, err)
		missing.Cure = advice.Set(config.EnvBackend, "tcp").Between(missing.Cure.Before+". For TCP without libfabric, ", "")
		return failed, missing
	}
	filter := provider.Filter(c.Settings.Provider)
	candidates, err := c.candidates(filter, library)
	if err != nil {
		return Backend{}, err
	}
	defer filter.Expose()()
	// Every provider starts with the first query to any.
	var defaults []provider.Default
	for _, p := range candidates {
		if filter.Chooses() || p.Present() {
			defaults = append(defaults, p.SetDefaults(library.Version)...)
		}
	}

	var fallbacks []string
	var failure error
	for _, p := range candidates {
		backend, err := c.open(library, p)
		if err == nil {
			backend.Fallbacks, backend.Fabric, backend.Defaults = fallbacks, p.Reach == provider.NICs, defaults
			return backend, nil
		}
		if fault.KindOf(err) == fault.Usage {
			if len(fallbacks) > 0 {
				err = fmt.Errorf("%s. Next, %w", fallbacks[0], err)
			}
			return Backend{}, err
		}
		failure = err
		if p.Reach == provider.NICs && (p.Present() || !errors.Is(err, shared.ErrAbsent)) {
			fallbacks = append(fallbacks, c.fallback(p.Name, err))
		}
	}
	if c.Settings.Provider != "" {
		failure = fmt.Errorf("%s: %w", config.Show(config.EnvProvider, c.Settings.Provider), failure)
	}
	return Backend{Fallbacks: fallbacks}, failure
}

func (c Config) candidates(filter provider.Filter, library *libfabric.Library) ([]provider.Provider, error) {
	s := c.Settings
	candidates := filter.Candidates(library.Version)
	if c.FabricsOnly {
		if candidates = slices.DeleteFunc(candidates, isTCP); len(candidates) == 0 {
			return nil, shared.ErrAbsent
		}
	}
	if len(candidates) == 0 {
		return nil, refusal(providerCure(s.Provider), "%s leaves out every libfabric provider that weft runs on: %s",
			config.Show(config.EnvProvider, s.Provider), strings.Join(provider.Names(), ", "))
	}
	if s.OFIEndpoint != config.EndpointConnected {
		return candidates, nil
	}
	if s.OFITransfer == config.TransferTagged {
		return nil, refusal(advice.Unset(config.EnvOFITransfer), "%s=tagged needs shared endpoints, which %s=msg rules out", config.EnvOFITransfer, config.EnvOFIEndpoint)
	}
	if candidates = slices.DeleteFunc(candidates, func(p provider.Provider) bool { return !p.Connects }); len(candidates) == 0 {
		return nil, refusal(advice.Unset(config.EnvOFIEndpoint), "%s=msg works only on tcp, which %s leaves out",
			config.EnvOFIEndpoint, config.Show(config.EnvProvider, s.Provider))
	}
	return candidates, nil
}

func (c Config) open(library *libfabric.Library, p provider.Provider) (Backend, error) {
	name := fmt.Sprintf("%s (libfabric %v)", p.Name, library.Version)
	shape := config.EndpointShared
	if p.Connects && c.Settings.OFITransfer != config.TransferTagged {
		shape = config.EndpointConnected
	}
	if cmp.Or(c.Settings.OFIEndpoint, shape) == config.EndpointConnected {
		rails, err := c.openConnected(library, p)
		return Backend{Provider: name, Rails: rails}, err
	}
	if err := c.checkShared(p); err != nil {
		return Backend{}, err
	}
	ready := slices.DeleteFunc(slices.Clone(c.Interfaces), func(nic netif.Interface) bool { return nic.Spare })
	found, err := shared.Open(shared.Config{Library: library, Provider: p, Interfaces: ready, Settings: c.Settings, Host: c.Host})
	if errors.Is(err, shared.ErrAbsent) {
		return Backend{}, fault.Explain(fmt.Errorf("%s: %w. See what fi_info -p '%s' lists", name, err, p.Name))
	} else if err != nil {
		return Backend{}, err
	}
	backend := Backend{Provider: fmt.Sprintf("%s, shared endpoints, %s transfers", name, found.Transfer), Rails: found.Rails, GPUDirect: found.GPUDirect}
	if len(found.LeftOut) > 0 { // a host's NICs tend to fail alike
		backend.Warnings = []string{fmt.Sprintf("%d of the NICs of %s are left out: %v", len(found.LeftOut), c.Host, found.LeftOut[0])}
	}
	return backend, nil
}

// checkShared refuses the uses of shared endpoints that can crash or hang a job.
func (c Config) checkShared(p provider.Provider) error {
	const crashes = "is refused on %s, where it can crash the process when a peer leaves in the middle of a transfer"
	switch unsafe, isUnsafe := p.UnsafeSetting(); {
	case p.WritesOnly && c.Settings.OFITransfer == config.TransferTagged:
		return refusal(advice.Unset(config.EnvOFITransfer), "%s=tagged "+crashes, config.EnvOFITransfer, p.Name)
	case isUnsafe:
		return refusal(advice.Set(config.EnvBackend, "ib").Between("unset it, or ", ""), "%s "+crashes, unsafe, p.Name)
	case p.Reach != provider.Interfaces || c.SharedOverTCP:
		return nil
	}
	var cure advice.Cure
	if !p.Connects {
		cure = advice.Set(config.EnvProvider, "tcp")
	}
	if c.Settings.OFIEndpoint == config.EndpointShared {
		cure = cure.And(advice.Unset(config.EnvOFIEndpoint))
	}
	if c.Settings.OFITransfer == config.TransferTagged {
		cure = cure.And(advice.Unset(config.EnvOFITransfer))
	}
	return refusal(cure.Between("for connected ones, ", ""), "shared endpoints over tcp are refused, as they can hang or crash after a connection is reset")
}

func refusal(cure advice.Cure, format string, args ...any) error {
	return fault.Usage.Errorf("%w", advice.Notice{Text: fmt.Sprintf(format, args...), Cure: cure})
}

func providerCure(typed string) advice.Cure {
	if meant := config.Meant(typed, provider.Names()); meant != "" && typed[0] != '^' {
		return advice.Set(config.EnvProvider, meant)
	}
	return advice.Unset(config.EnvProvider)
}

func (c Config) openConnected(library *libfabric.Library, p provider.Provider) (rails []transport.Rail, err error) {
	for _, nic := range c.Interfaces {
		like := nic
		if nic.Spare { // libfabric may not list it, and each endpoint is given its address anyway
			like = c.Interfaces[0]
		}
		info, err := library.FindConnected(p.Name, like.Addr)
		if err != nil {
			return nil, fault.Explain(fmt.Errorf("libfabric %v has no tcp provider for %s (%v): %w. See what fi_info -p tcp lists",
				library.Version, like.Name, like.Addr, err))
		}
		rails = append(rails, newRail(c, nic, info))
	}
	return rails, nil
}
