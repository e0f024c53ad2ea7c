package ofi

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/ofi/provider"
)

// ForbidsTCP reports whether FI_PROVIDER leaves out tcp.
func ForbidsTCP(s config.Settings) bool {
	return !slices.ContainsFunc(provider.Filter(s.Provider).Candidates(0), isTCP)
}

// RulesOutLL128 reports whether the host shows a NIC whose provider always tears
// lines, so that ranks on it never run LL128.
func RulesOutLL128(s config.Settings) bool {
	return slices.ContainsFunc(provider.Filter(s.Provider).Candidates(0), func(p provider.Provider) bool {
		// verbs takes the NICs of one that NeedsHardware first.
		return p.Present() && !p.NeedsHardware && p.WholeLines == nil && p.TearsWritten != transport.TearsNothing
	})
}
