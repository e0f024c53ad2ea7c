package plugin

import (
	"errors"

	"weft/endpoint/transport"
	"weft/ib"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/log"
	"weft/ofi"
)

// backend is the chosen back end, and its rails.
type backend struct {
	name, provider string
	rails          []transport.Rail
}

// Only builds for tests change these.
var (
	testBackend   func() backend // replaces the choice
	sharedOverTCP bool
)

// fellBack is the cause of the alert that a slower back end or provider is in use.
const fellBack = "fell back"

func (p *Plugin) chooseBackend(settings config.Settings, interfaces []netif.Interface) (backend, error) {
	if testBackend != nil {
		return testBackend(), nil
	}
	return p.prefer(settings.Backend,
		func() (backend, error) { return p.openVerbs(settings) },
		func() (backend, error) { return p.openLibfabric(settings, interfaces) })
}

// prefer opens the back end that was asked for or, left to choose, verbs if
// that works.
func (p *Plugin) prefer(wanted config.Backend, openVerbs, openLibfabric func() (backend, error)) (backend, error) {
	if wanted == config.BackendOFI {
		return openLibfabric()
	}
	chosen, noVerbs := openVerbs()
	switch {
	case noVerbs == nil:
		return chosen, nil
	case wanted == config.BackendIB:
		return backend{}, fault.Usage.Errorf("%s=ib, but verbs cannot be used: %w", config.EnvBackend, noVerbs)
	case errors.Is(noVerbs, rdma.ErrDisabled):
		p.log.Infof("%v", noVerbs)
		return openLibfabric()
	case errors.Is(noVerbs, rdma.ErrNoDevices):
		return openLibfabric()
	}
	chosen, err := openLibfabric()
	if err != nil {
		return backend{}, fault.KindOf(err).Errorf("neither back end works. Verbs: %w. Libfabric: %w", noVerbs, err)
	}
	// Some NICs, such as EFA, are meant for libfabric.
	if len(chosen.rails) == 0 || chosen.rails[0].Info().KernelRoutes {
		p.log.Warnf("%s has RDMA hardware but uses %s, which is much slower: %v", hostname(), chosen.provider, noVerbs)
		p.alert.Alertf(log.Warn, fellBack, "fell back to TCP, which is much slower: %s cannot use its RDMA hardware: %v", hostname(), noVerbs)
	}
	return chosen, nil
}

func (p *Plugin) openVerbs(settings config.Settings) (backend, error) {
	found, err := ib.Open(ib.Config{Settings: settings, Host: hostname(), Log: p.log, Guard: p.Panicked})
	if err != nil {
		return backend{}, err
	}
	p.logWarnings(found.Warnings)
	for _, port := range found.Ports {
		p.log.Infof("%s", port)
	}
	p.logGPUDirect(found.GPUDirect)
	return backend{name: "ib", provider: "libibverbs", rails: found.Rails}, nil
}

// logGPUDirect warns only once, as a host's NICs mostly lack the same thing.
func (p *Plugin) logGPUDirect(results []gdr.Result) {
	warned := false
	for _, result := range results {
		if result.Warn && !warned {
			warned = true
			p.log.Warnf("%s: %v", hostname(), result)
		} else {
			p.log.Infof("%v", result)
		}
	}
}

func (p *Plugin) openLibfabric(settings config.Settings, interfaces []netif.Interface) (backend, error) {
	found, err := ofi.Open(ofi.Config{
		Interfaces: interfaces, Settings: settings, Ports: settings.Ports, Host: hostname(), Guard: p.Panicked, SharedOverTCP: sharedOverTCP,
	})
	if err != nil {
		return backend{}, err
	}
	for _, fallback := range found.Fallbacks {
		p.log.Warnf("%s", fallback)
		p.alert.Alertf(log.Warn, fellBack, "fell back to %s: %s", found.Provider, fallback)
	}
	p.logWarnings(found.Warnings)
	p.logGPUDirect(found.GPUDirect)
	return backend{name: "ofi", provider: found.Provider, rails: found.Rails}, nil
}
