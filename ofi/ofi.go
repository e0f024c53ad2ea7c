// Package ofi is the libfabric back end. On the tcp provider each path is a
// connected endpoint, because closing one is the only fence that tcp has.
package ofi

import (
	"fmt"
	"slices"
	"strings"

	"weft/endpoint"
	"weft/internal/cenv"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/guard"
	"weft/internal/netif"
	"weft/ofi/libfabric"
)

// Config is what the back end needs.
type Config struct {
	Interfaces []netif.Interface
	// Provider is the value of FI_PROVIDER.
	Provider string
	Ports    config.PortRange
	Guard    guard.Guard
}

// Backend is what Open found.
type Backend struct {
	// Provider says which provider and release carry the traffic.
	Provider string
	Rails    []endpoint.Rail
}

// Open returns a rail for each interface.
func Open(c Config) (Backend, error) {
	if !allowsTCP(c.Provider) {
		return Backend{}, fault.Usage.Errorf("FI_PROVIDER=%q leaves out tcp, the libfabric provider that weft runs on. Unset it, or set it to tcp", c.Provider)
	}
	library, err := libfabric.Load()
	if err != nil {
		return Backend{}, err
	}
	defer exposeProviders(c.Provider, library)()

	var backend Backend
	for _, nic := range c.Interfaces {
		var info *libfabric.Info
		for _, provider := range tcpProviders(library) {
			if info, err = library.FindConnected(provider, nic.Addr); err == nil {
				backend.Provider = fmt.Sprintf("%s (libfabric %v)", provider, library.Version)
				break
			}
		}
		if err != nil {
			return Backend{}, fault.Explain(fmt.Errorf("libfabric %v has no tcp provider for %s (%v): %w. See what fi_info -p tcp lists",
				library.Version, nic.Name, nic.Addr, err))
		}
		backend.Rails = append(backend.Rails, newRail(c, nic, info))
	}
	return backend, nil
}

// tcpProviders lists the names to try. Before 1.18, the code that is now tcp
// was called net, and tcp walked every connection on each poll.
func tcpProviders(library *libfabric.Library) []string {
	if library.Version < libfabric.NewVersion(1, 18) {
		return []string{"net", "tcp"}
	}
	return []string{"tcp"}
}

// allowsTCP reads FI_PROVIDER: names to use, or after ^ names to leave out.
func allowsTCP(filter string) bool {
	list, excludes := strings.CutPrefix(strings.ToLower(filter), "^")
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
	if excludes {
		return !slices.Contains(names, "tcp")
	}
	return len(names) == 0 || slices.Contains(names, "tcp") || slices.Contains(names, "net")
}

// exposeProviders has libfabric read FI_PROVIDER as it was meant, cleaned and
// with both names of tcp. libfabric reads it once, so it is put back afterwards.
func exposeProviders(filter string, library *libfabric.Library) (restore func()) {
	const name = "FI_PROVIDER"
	typed, isSet := cenv.Lookup(name)
	if !isSet {
		return func() {}
	}
	if filter == "" {
		filter = "^none"
	} else if !strings.HasPrefix(filter, "^") {
		filter += "," + strings.Join(tcpProviders(library), ",")
	}
	// A failure leaves the user's value, whose effect is reported.
	_ = cenv.Set(name, filter)
	return func() { _ = cenv.Set(name, typed) }
}
