package plugin

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/host/rdma"
	"weft/internal/log"
)

func TestChoiceOfBackEnd(t *testing.T) {
	broken, noLibfabric := errors.New("the port is DOWN"), errors.New("no libfabric.so.1")
	for name, c := range map[string]struct {
		wanted              config.Backend
		verbs, libfabric    error
		chosen, warning, is string
	}{
		"verbs first":     {chosen: "ib"},
		"no hardware":     {verbs: rdma.ErrNoDevices, chosen: "ofi"},
		"disabled":        {verbs: rdma.ErrDisabled, chosen: "ofi"},
		"broken hardware": {verbs: broken, chosen: "ofi", warning: "has RDMA hardware but uses tcp, which is much slower: the port is DOWN"},
		"both broken":     {verbs: broken, libfabric: noLibfabric, is: "neither back end works. Verbs: the port is DOWN. Libfabric: no libfabric.so.1"},
		"ofi forced":      {wanted: config.BackendOFI, chosen: "ofi"},
		"ib forced":       {wanted: config.BackendIB, verbs: broken, is: "NCCL_WEFT_BACKEND=ib, but verbs cannot be used: the port is DOWN"},
	} {
		t.Run(name, func(t *testing.T) {
			var warnings []string
			p := New(func(level log.Level, line string) {
				if level == log.Warn {
					warnings = append(warnings, line)
				}
			})
			chosen, err := p.prefer(c.wanted,
				func() (backend, error) { return backend{name: "ib"}, c.verbs },
				func() (backend, error) { return backend{name: "ofi", provider: "tcp"}, c.libfabric })
			if c.is != "" {
				require.EqualError(t, err, c.is)
			} else {
				require.NoError(t, err)
			}
			assert.Equal(t, c.chosen, chosen.name)
			if c.warning == "" {
				assert.Empty(t, warnings)
			} else {
				assert.Equal(t, []string{hostname() + " " + c.warning}, warnings)
			}
		})
	}
}
