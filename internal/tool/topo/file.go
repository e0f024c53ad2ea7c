package topo

import (
	"cmp"

	"weft/internal/gdr"
	"weft/internal/host/topo"
)

// Library is the reader of a topology file. Each refuses the other's version.
type Library string

// The libraries.
const (
	NCCL Library = "NCCL"
	RCCL Library = "RCCL"
)

// For returns l or, if that is empty, the library for the GPUs of a machine, which may be nil.
func (l Library) For(m *Machine) Library {
	if m == nil {
		return l.ForGPUs(nil)
	}
	return l.ForGPUs(m.GPUs())
}

// ForGPUs is For by the GPUs among some devices.
func (l Library) ForGPUs(devices []*topo.Device) Library {
	if topo.GPUVendor(devices) == gdr.AMD {
		return cmp.Or(l, RCCL)
	}
	return cmp.Or(l, NCCL)
}

// Version is that of the system element.
func (l Library) Version() string {
	if l == RCCL {
		return topo.FileVersion(gdr.AMD)
	}
	return topo.FileVersion(gdr.NVIDIA)
}

// GuessMark begins the comment of a file that rests on a guess.
const GuessMark = "GUESS: "
