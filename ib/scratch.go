package ib

// On an AMD GPU a read does not force earlier relaxed writes through. As RCCL does,
// a flush there first writes to a scratch buffer on the same GPU, which is
// registered with strict ordering, and then reads that. Where no scratch buffer
// can be had, the receive buffer itself is registered with strict ordering.

import (
	"errors"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/gdr"
	"weft/internal/sys"
)

// scratches holds a rail's region of each GPU's scratch buffer, for the rail's life.
type scratches struct {
	mu sync.Mutex
	at map[sys.Address]*region
}

func (r *rail) needsScratch(memory transport.Memory) bool {
	return r.amd && memory.GPU && memory.Writable && (memory.Strict || !r.info.NoFlush)
}

// scratchBeside returns the scratch buffer of the GPU that holds memory.
func (r *rail) scratchBeside(memory []byte) (*region, error) {
	source, able := r.runtime.(gdr.ScratchSource)
	if !able {
		return nil, errors.New("the process has loaded no HIP runtime")
	}
	sample, err := source.Scratch(memory)
	if err != nil {
		return nil, err
	}
	s, address := &r.scratches, sys.AddressOf(sample.Bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.at[address] == nil {
		scratch := transport.Memory{Bytes: sample.Bytes, GPU: true, Writable: true, Strict: true}
		if sample.ExportErr == nil {
			scratch.DMABuf = &transport.DMABuf{FD: sample.FD, Offset: sample.Offset, Lasting: true}
		}
		s.at[address], err = r.register(scratch)
	}
	return s.at[address], err
}
