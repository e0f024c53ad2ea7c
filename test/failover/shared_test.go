package failover

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// There are no resets, which these fabrics do not have. After one, the shared
// endpoint of the tcp provider beneath the layer may never reach that peer again.
func TestFaultsInARowOnSharedEndpoints(t *testing.T) {
	layer := harness.BuildStrictLayer(t, t.TempDir())
	c := job(t, 2, "NCCL_WEFT_BACKEND=ofi", "NCCL_WEFT_RAILS=none")
	c.A.Env = slices.Concat(c.A.Env, layer.Env(harness.CXI, "10.0.0.1", "10.0.1.1"))
	c.B.Env = slices.Concat(c.B.Env, layer.Env(harness.CXI, "10.0.0.2", "10.0.1.2"))
	j := c.Start(t)
	require.Len(t, j.A.Lines(nccl.LogInfo, "provider cxi", "standbys"), 1)
	j.Survive(harness.LinkFaults)
}
