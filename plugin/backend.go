package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"weft/endpoint/transport"
	"weft/ib"
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/platform"
	"weft/ofi"
	"weft/tcp"
)

// backend is the chosen back end, and its rails.
type backend struct {
	name     string
	provider string // empty for tcp
	rails    []transport.Rail
	// fallbacks say which faster hardware is here, and why it does not work.
	fallbacks []string
	// rdma says that the rails are RDMA NICs.
	rdma bool
	// lastResort are the TCP rails behind those, on the chosen interfaces and on management.
	lastResort []transport.Rail
	management []netif.Interface
	// standsIn says that the rails are TCP in the place of RDMA, which the job's other
	// hosts may well have. NCCL must then be promised what they promise.
	standsIn bool
}

// carrier names what moves the data, in a warning.
func (b backend) carrier() string { return cmp.Or(b.provider, "TCP") }

// Only builds for tests change these.
var (
	testBackend   func() backend // replaces the choice
	sharedOverTCP bool
)

// fellBack is the cause of the alert that a slower back end or provider is in use.
const fellBack = "fell back"

// openers open the back ends. Tests replace them.
type openers struct {
	verbs func() (backend, error)
	// libfabric may return fallbacks with an error.
	libfabric func(fabricsOnly bool) (backend, error)
	tcp       func(standsIn bool) backend
	// hasRDMA says that the host shows a NIC for which libfabric may have a provider.
	hasRDMA bool
	// fabricFirst says that its provider serves the host's NICs better than verbs.
	fabricFirst bool
	// lacksDriver reports whether the host has an InfiniBand card that is no RDMA device.
	lacksDriver func() bool
}

func (p *Plugin) chooseBackend(settings config.Settings, interfaces []netif.Interface) (backend, error) {
	if testBackend != nil {
		return testBackend(), nil
	}
	openTCP := func(interfaces []netif.Interface, fallback bool) []transport.Rail {
		return tcp.Open(tcp.Config{Interfaces: interfaces, Ports: settings.Ports, Guard: p.Panicked, Fallback: fallback})
	}
	devices := rdma.ListDevices(sysroot.Live)
	chosen, err := p.prefer(settings, openers{
		verbs:     func() (backend, error) { return p.openVerbs(settings) },
		libfabric: func(fabricsOnly bool) (backend, error) { return p.openLibfabric(settings, interfaces, fabricsOnly) },
		tcp: func(standsIn bool) backend {
			return backend{name: "tcp", rails: openTCP(interfaces, standsIn), standsIn: standsIn}
		},
		lacksDriver: func() bool { return rdma.LacksDriver(sysroot.Live) },
		// A container may show such a NIC only as an RDMA device.
		hasRDMA:     len(ofi.Hardware(settings)) > 0 || len(devices) > 0,
		fabricFirst: ofi.BeatsVerbs(settings, devices),
	})
	p.warnOfSharedSubnets(chosen, interfaces) // now that their link-local addresses have had their time
	if err == nil && chosen.rdma && allowsTCP(settings) {
		chosen.management = management(settings, interfaces)
		chosen.lastResort = openTCP(slices.Concat(interfaces, chosen.management), true)
	}
	return chosen, err
}

// prefer opens the back end that was asked for or, left to choose, the first that
// works of verbs, a fabric of libfabric's, and tcp.
func (p *Plugin) prefer(settings config.Settings, open openers) (chosen backend, err error) {
	if settings.Backend == config.BackendTCP {
		return open.tcp(false), nil
	}
	if open.fabricFirst && settings.Backend == config.BackendAuto {
		if chosen, err = open.libfabric(true); err == nil {
			return chosen, nil
		}
		for _, fallback := range chosen.fallbacks {
			p.warn(advice.Notice{Kind: advice.NoProvider, Text: fallback})
		}
	}
	var noVerbs error // why verbs does not work on hardware that is meant for it
	if settings.Backend != config.BackendOFI {
		switch chosen, err = open.verbs(); {
		case err == nil:
			return chosen, nil
		case settings.Backend == config.BackendIB:
			return backend{}, fault.Usage.Errorf("%s=ib, but verbs cannot be used: %w", config.EnvBackend, err)
		case errors.Is(err, rdma.ErrDisabled):
			p.log.Infof("%v", err)
		case !errors.Is(err, rdma.ErrNoDevices):
			noVerbs = err
		}
	}
	if chosen, err = withoutVerbs(settings, open, noVerbs != nil); err != nil && noVerbs != nil {
		return backend{}, fault.KindOf(err).Errorf("neither verbs nor libfabric works. Verbs: %w. Libfabric: %w", noVerbs, err)
	} else if err != nil {
		return backend{}, err
	}
	for _, fallback := range chosen.fallbacks {
		p.warn(advice.Notice{Kind: advice.NoProvider, Text: fallback})
		p.alert.Alertf(log.Warn, fellBack, "fell back to %s: %s", chosen.carrier(), fallback)
	}
	// Some RDMA NICs, such as EFA, are meant for libfabric.
	if noVerbs != nil && (len(chosen.rails) == 0 || chosen.rails[0].Info().KernelRoutes) {
		p.warn(advice.From(advice.NoVerbs, fmt.Errorf("%s has RDMA hardware but uses %s, which is much slower: %w", hostname(), chosen.carrier(), noVerbs)))
		p.alert.Alertf(log.Warn, fellBack, "fell back to TCP, which is much slower: %s cannot use its RDMA hardware: %v", hostname(), noVerbs)
	}
	return chosen, nil
}

// withoutVerbs loads libfabric only if that was asked for, or may find a fabric.
func withoutVerbs(settings config.Settings, open openers, verbsBroken bool) (backend, error) {
	if ofi.WasAskedFor(settings) {
		return open.libfabric(false)
	}
	if !open.hasRDMA {
		return open.tcp(!settings.IB.Disable && open.lacksDriver()), nil
	}
	fabric, err := open.libfabric(true)
	if err == nil {
		return fabric, nil
	}
	chosen := open.tcp(verbsBroken || len(fabric.fallbacks) > 0)
	chosen.fallbacks = fabric.fallbacks // they have each error that concerns a NIC of this host
	return chosen, nil
}

func (p *Plugin) openVerbs(settings config.Settings) (backend, error) {
	found, err := ib.Open(ib.Config{Settings: settings, Host: hostname(), Log: p.log, Guard: p.Panicked, Optional: allowsTCP(settings)})
	if err != nil {
		return backend{}, err
	}
	p.warn(found.Notices...)
	p.logWarnings(found.Warnings)
	for _, port := range found.Ports {
		p.log.Infof("%s", port)
	}
	p.logGPUDirect(found.GPUDirect)
	return backend{name: "ib", provider: "libibverbs", rails: found.Rails, rdma: true}, nil
}

// logGPUDirect warns only once, as a host's NICs mostly lack the same thing.
func (p *Plugin) logGPUDirect(results []gdr.Result) {
	warned := false
	for _, result := range results {
		if result.Warn && !warned {
			warned = true
			p.warn(advice.Notice{Kind: advice.GPUDirect, Text: fmt.Sprintf("%s: %v", hostname(), result)})
		} else {
			p.log.Infof("%v", result)
		}
	}
}

func (p *Plugin) openLibfabric(settings config.Settings, interfaces []netif.Interface, fabricsOnly bool) (backend, error) {
	found, err := ofi.Open(ofi.Config{
		Interfaces: interfaces, Settings: settings, Ports: settings.Ports, Host: hostname(), Guard: p.Panicked,
		FabricsOnly: fabricsOnly, SharedOverTCP: sharedOverTCP,
	})
	for _, set := range found.Defaults {
		p.logPreset(platform.Preset{Name: set.Name, Value: set.Value, Why: set.Why})
	}
	p.logWarnings(found.Warnings)
	p.logGPUDirect(found.GPUDirect)
	return backend{name: "ofi", provider: found.Provider, rails: found.Rails, fallbacks: found.Fallbacks, rdma: found.Fabric}, err
}
