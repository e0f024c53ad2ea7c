package provider

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/ofi/libfabric"
)

func names(filter Filter, release libfabric.Version) (list []string) {
	for _, p := range filter.Candidates(release) {
		if !p.NeedsHardware || filter.Chooses() { // or the answer would depend on this host
			list = append(list, p.Name)
		}
	}
	return list
}

func TestCandidates(t *testing.T) {
	for filter, want := range map[Filter][]string{
		"":              {"efa", "cxi", "opx", "tcp"},
		"^efa,cxi":      {"opx", "tcp"},
		"^net":          {"efa", "cxi", "opx"},
		"shm,tcp,efa":   {"efa", "tcp", "shm"},
		"net":           {"tcp"},
		"tcp;ofi_rxm":   {"tcp;ofi_rxm"},
		"verbs":         {"verbs;ofi_rxm"},
		"verbs;ofi_rxm": {"verbs;ofi_rxm"},
		"psm3":          {"psm3"},
		"udp":           nil,
	} {
		assert.Equal(t, want, names(filter, libfabric.NewVersion(2, 6)), "FI_PROVIDER=%s", filter)
	}
	assert.Equal(t, []string{"net", "tcp"}, names("tcp", libfabric.NewVersion(1, 17)))
}
