package platform

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestAFileThatNCCLWillRefuseIsPrintedAsTheJobStarts(t *testing.T) {
	t.Parallel()
	host, file := softnic.New(t, softnic.WithoutGPUs(softnic.MLX5, 1)).Hosts[0], filepath.Join(t.TempDir(), "file.xml")
	for _, c := range []struct{ name, content, words string }{
		{"NCCL_TOPO_FILE", `<?xml version="1.0"?><system version="1"/>`, "an XML declaration"},
		{"NCCL_TOPO_FILE", `<system/>`, "its version"},
		{"NCCL_TOPO_FILE", `<system version="1"><cpu>`, "never closed"},
		{"NCCL_TOPO_FILE", `<system version="1"><cpu numa`, "unexpected EOF"},
		{"NCCL_GRAPH_FILE", "<graphs version=\"1\">\n\t</graphs>", "a tab"},
	} {
		require.NoError(t, os.WriteFile(file, []byte(c.content), 0o600))
		r := host.Rank(c.name+"="+file, "NCCL_DEBUG=").Start(t)
		r.WarnedOnce(c.words)
		r.Exit()
		assert.Regexp(t, "^weft: the job may fail on .*"+c.words, r.TakeOutput())
	}
	require.NoError(t, os.WriteFile(file, []byte(`<system version="2"/>`), 0o600))
	r := host.Rank("NCCL_TOPO_FILE="+file, "NCCL_DEBUG=").Start(t)
	r.Exit()
	assert.Empty(t, r.TakeOutput(), "with no GPU in sight, the library may be RCCL")
}
