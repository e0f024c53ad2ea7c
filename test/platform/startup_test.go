package platform

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/softnic"
)

func TestVerbsSettingsThatWillEndAJobArePrintedAsItStartsAndFoundByDoctor(t *testing.T) {
	t.Parallel()
	host := softnic.New(t, softnic.WithoutGPUs(softnic.MLX5, 2)).Hosts[0]
	for setting, want := range map[string]struct{ id, cure string }{
		"NCCL_IB_TIMEOUT=2": {"[timeout]", "Set NCCL_IB_TIMEOUT=20"},
		"NCCL_IB_PKEY=1":    {"[partition-key]", "Set NCCL_IB_PKEY=0"},
	} {
		r := host.Rank(setting, "NCCL_DEBUG=").Start(t)
		r.WarnedOnce(want.cure)
		r.Exit()
		assert.Regexp(t, "^weft: the job may fail on .*"+want.cure, r.TakeOutput())

		report := weft(t, host.Rank(setting), "doctor")
		for _, words := range []string{want.id, "cure " + want.cure, "1 problem,"} {
			assert.Contains(t, report, words)
		}
	}
}
