package platform

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/topo"
	"weft/test/internal/harness"
)

func TestSlingshotGetsHPEsSettings(t *testing.T) {
	t.Parallel()
	spec := harness.RankSpec{Env: append(strictLayer(t).Env(harness.CXI), "NCCL_WEFT_BACKEND=ofi")}
	r := spec.Start(t)
	assert.Equal(t, "PHB", r.Getenv("NCCL_NET_GDR_LEVEL"))
	assert.Equal(t, "1", r.Getenv("NCCL_CROSS_NIC"))
	assert.Empty(t, r.Getenv("NCCL_BUFFSIZE")+r.Getenv(topo.EnvFile))

	spec.Wrapper = harness.NewHost(t, "alpha").Enter()
	spec.Env = append(spec.Env, "NCCL_CROSS_NIC=0", "NCCL_SOCKET_IFNAME=")
	doctor := weft(t, spec, "doctor")
	assert.Contains(t, doctor, "NCCL_NET_GDR_LEVEL=PHB: on Slingshot")
	assert.Contains(t, doctor, "FI_CXI_DISABLE_HOST_REGISTER=1: ")
	assert.NotContains(t, doctor, "NCCL_CROSS_NIC=1")
	assert.Contains(t, doctor, "Set NCCL_SOCKET_IFNAME=hsn")
}
