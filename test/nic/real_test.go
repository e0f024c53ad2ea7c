package nic

// The host that test/gpu/softhost makes, as far as it goes without CUDA.

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/softnic"
)

func withRealGPU() softnic.HostSpec {
	spec := softnic.Server(softnic.MLX5, 2)
	spec.RealGPU = "0000:14:00.0" // where the first NIC would be
	return spec
}

// NCCL leaves GPUDirect off unless it finds both in these ways.
func TestNCCLFindsARealGPUBesideItsNIC(t *testing.T) {
	onHost(t, withRealGPU(), nil, func(*softnic.Host) {
		resolve := func(name string) string {
			resolved, err := filepath.EvalSymlinks(name)
			require.NoError(t, err)
			return resolved
		}
		gpu, nic := resolve("/sys/class/pci_bus/0000:14/../../0000:14:00.0"), resolve("/sys/class/infiniband/mlx5_0/device")
		assert.NotEqual(t, filepath.Base(gpu), filepath.Base(nic))
		assert.Equal(t, resolve(gpu+"/../.."), resolve(nic+"/../.."), "the switch")
		assert.Equal(t, "/sys/bus/pci", resolve(nic+"/subsystem"))
	})
}

func TestTheRankDoesAllWorkBesideARealGPU(t *testing.T) {
	onHost(t, withRealGPU(), nil, func(h *softnic.Host) {
		l := load(t).Link()
		for _, size := range []int{8, 1000, 64 << 10, 1<<20 + 4} {
			l.Carry(size)
		}
		assert.Positive(t, h.Counters().Torn, "the halves of LL128's lines land apart")
	})
}

func TestSplitLocksLoseNoCount(t *testing.T) {
	const messages = 128
	onHost(t, withRealGPU(), nil, func(h *softnic.Host) {
		h.Fabric().Set(func(k *softnic.Knobs) { k.Latency, k.CopyLimit = 0, math.MaxInt })
		h.Fabric().SplitLocks()
		l := load(t).Link()
		for range messages {
			l.Carry(16 << 10)
		}
		counted := h.Counters()
		assert.GreaterOrEqual(t, counted.Doorbells, 2*messages)
		assert.GreaterOrEqual(t, counted.Completions, 3*messages)
		assert.LessOrEqual(t, counted.Completions, 2*counted.Doorbells, "none is counted twice")
	})
}
