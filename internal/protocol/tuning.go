package protocol

import (
	"cmp"

	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/log"
)

// AgreeOnTuning returns an error unless two ranks, given by their hosts and the
// Tuning of their Terms, cut up their data alike and choose the same algorithms.
func AgreeOnTuning(host, ours, peer, theirs string) error {
	if ours == theirs {
		return nil
	}
	const longest = 200
	describe := func(tuning string) string { return cmp.Or(log.Excerpt(tuning, longest), "none of weft's presets") }
	return fault.Usage.Errorf("the two ranks tune NCCL differently, which would hang the job or corrupt its data: the one on %s has %s, and the one on %s has %s. "+
		"Give every rank the same NCCL_ variables and, if the hosts differ in type or in their NICs, %s=0", host, describe(ours), peer, describe(theirs), config.EnvPresets)
}
