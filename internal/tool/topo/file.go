package topo

import (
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

// Version is that of the system element.
func (l Library) Version() string {
	if l == RCCL {
		return topo.FileVersion(gdr.AMD)
	}
	return topo.FileVersion(gdr.NVIDIA)
}

// GuessMark begins the comment of a file that rests on a guess.
const GuessMark = "GUESS: "
