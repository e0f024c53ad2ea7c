package protocol

import (
	"slices"

	"weft/internal/config"
	"weft/internal/gdr"
)

// force is a setting that brings protocols in beside NCCL_PROTO.
type force struct {
	name      string
	protocols Set
}

// forces lists the settings in effect that could bring in one of the protocols.
func (n Network) forces(env config.Lookup, protocols Set) (found []force) {
	number := func(name string, unset int) int { return config.NumberAsNCCL(env, name, unset) }

	// Send and receive ignore NCCL_PROTO, and use whatever they have buffers for.
	var sendRecv Set
	if number("NCCL_P2P_LL_THRESHOLD", 1) > 0 {
		sendRecv = LL
	}
	if n.Vendor == gdr.AMD {
		sendRecv |= LL128
	}
	if name := "NCCL_ALLOC_P2P_NET_LL_BUFFERS"; number(name, 0) == 1 {
		found = append(found, force{name, sendRecv})
	}
	if name := "NCCL_NET_SHARED_BUFFERS"; number(name, 1) == 0 {
		found = append(found, force{name, sendRecv})
	}

	if n.Vendor != gdr.NVIDIA {
		if name := "RCCL_LL128_FORCE_ENABLE"; number(name, 0) != 0 {
			found = append(found, force{name, LL128})
		}
		const override = "RCCL_OVERRIDE_PROTO"
		word, _ := env(override)
		found = append(found, force{override, named(config.Clean(word))})
	}
	return slices.DeleteFunc(found, func(f force) bool { return f.protocols&protocols == 0 })
}
