package ib

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/sys/cenv"
)

// connectionBytes is what NCCL registers for one end of a ring: its buffers for Simple, LL128 and LL.
const connectionBytes = 9 << 20

// checkLockLimit fails only if not even one connection would fit.
func checkLockLimit(rails []transport.Rail) error {
	_, simpleSet := cenv.Lookup("NCCL_BUFFSIZE")
	_, ll128Set := cenv.Lookup("NCCL_LL128_BUFFSIZE")
	takesGPU := slices.ContainsFunc(rails, func(r transport.Rail) bool { return r.Info().GPU || r.Info().DMABuf })
	wanted := uint64(sharedBytes)
	if !takesGPU && !simpleSet && !ll128Set {
		wanted += connectionBytes
	}
	return rdma.ReadLockedMemory(sysroot.Live).Check(wanted)
}

func explainLockLimit(err error, wanted int) error {
	return rdma.ExplainLockedMemory(sysroot.Live, err, uint64(wanted))
}
