package provider

import (
	"path/filepath"
	"slices"
	"strings"

	"weft/internal/sys/cenv"
	"weft/ofi/libfabric"
)

// Filter is a cleaned FI_PROVIDER: names to use, or after ^ names to leave out.
type Filter string

// Candidates lists the providers to try, best first.
func (f Filter) Candidates(release libfabric.Version) []Provider {
	return slices.DeleteFunc(slices.Clone(table), func(p Provider) bool {
		switch {
		case p.Name == "net" && release >= libfabric.NewVersion(1, 18):
			return true
		case f.Chooses():
			return !f.lists(p)
		}
		return f.lists(p) || p.ByNameOnly || p.NeedsHardware && !p.Present()
	})
}

// Chooses reports whether the filter names what to use.
func (f Filter) Chooses() bool { return f != "" && f[0] != '^' }

func (f Filter) lists(p Provider) bool {
	return slices.ContainsFunc(strings.Split(strings.TrimPrefix(string(f), "^"), ","), p.hasName)
}

func (p Provider) hasName(name string) bool {
	switch name {
	case "tcp", "net":
		return p.Connects
	case "verbs":
		return p.Name == "verbs;ofi_rxm"
	}
	return name == p.Name
}

// Names lists every provider that weft runs on.
func Names() (names []string) {
	for _, p := range table {
		names = append(names, p.Name)
	}
	return names
}

// Present reports whether the host shows the provider's hardware.
func (p Provider) Present() bool {
	return slices.ContainsFunc(p.HardwareFiles, func(pattern string) bool {
		found, _ := filepath.Glob(pattern) // the patterns are well formed
		return len(found) > 0
	})
}

// Expose has libfabric read FI_PROVIDER as it was meant, cleaned and with both
// names of tcp. libfabric reads it once, so it is put back afterwards.
func (f Filter) Expose() (restore func()) {
	const name = "FI_PROVIDER"
	typed, isSet := cenv.Lookup(name)
	if !isSet {
		return func() {}
	}
	if f == "" {
		f = "^none"
	} else if f.Chooses() && f.lists(Provider{Connects: true}) {
		f += ",net,tcp"
	}
	// A failure leaves the user's value, whose effect is reported.
	_ = cenv.Set(name, string(f))
	return func() { _ = cenv.Set(name, typed) }
}
