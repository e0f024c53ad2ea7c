package shared

import (
	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

const slotsPerSlab = 32

// slot holds one message. The engine's messages are copied into slots, so that a
// path can close while the provider still has some.
type slot struct {
	space  []byte
	region *region
}

// slots is a lane's own registered memory. It grows to what is in use at once.
type slots struct {
	free []*slot
	// waste takes the pieces that nobody wants any more.
	waste *slot
}

func (r *rail) mapSlots(count, size int) ([]*slot, error) {
	memory, err := sys.Map(count * size)
	if err != nil {
		return nil, err
	}
	access := libfabric.SendFrom | libfabric.ReceiveInto
	if r.gpuKind != libfabric.HostMemory {
		access |= libfabric.ReadInto
	}
	g, err := r.register(transport.Memory{Bytes: memory}, access)
	if err != nil {
		return nil, err
	}
	made := make([]*slot, count)
	for i := range made {
		made[i] = &slot{memory[i*size:][:size:size], g}
	}
	return made, nil
}

func (s *slots) take(r *rail) (taken *slot, err error) {
	if len(s.free) == 0 {
		if s.free, err = r.mapSlots(slotsPerSlab, r.slotSize); err != nil {
			return nil, err
		}
	}
	last := len(s.free) - 1
	taken, s.free = s.free[last], s.free[:last]
	return taken, nil
}

func (s *slots) put(spent *slot) {
	if spent != nil {
		s.free = append(s.free, spent)
	}
}

func (s *slots) wasteSlot(r *rail) (*slot, error) {
	if s.waste == nil {
		made, err := r.mapSlots(1, wire.MaxPiece)
		if err != nil {
			return nil, err
		}
		s.waste = made[0]
	}
	return s.waste, nil
}
