package verbs

// #include "binding.h"
import "C"

import "slices"

// Slots is registered memory cut into equal receive buffers.
type Slots struct {
	Memory []byte
	Key    uint32
	Size   int
	// FirstID is the WorkID of slot zero. The others count on from it.
	FirstID WorkID
}

func (s *Slots) raw() C.struct_weft_slots {
	return C.struct_weft_slots{C.uint64_t(s.FirstID), address(s.Memory), C.uint32_t(s.Size), C.uint32_t(s.Key)}
}

// ReceiveQueue is a shared receive queue, or a queue pair's own.
type ReceiveQueue struct {
	shared *C.struct_ibv_srq
	pair   *C.struct_ibv_qp
}

// NewSharedQueue makes a receive queue for any number of queue pairs.
func (d *Device) NewSharedQueue(depth int) (ReceiveQueue, error) {
	raw, errno := C.weft_ibv_create_srq(d.domain, C.uint32_t(depth))
	if raw == nil {
		return ReceiveQueue{}, refused("ibv_create_srq", errno)
	}
	return ReceiveQueue{shared: raw}, nil
}

// Receives returns the queue of a pair that was made with no shared one.
func (p *Pair) Receives() ReceiveQueue { return ReceiveQueue{pair: p.raw} }

// Post offers the slots of these numbers.
func (q ReceiveQueue) Post(slots *Slots, numbers []uint16) error {
	for batch := range slices.Chunk(numbers, Batch) {
		if result := C.weft_ibv_post_slots(q.shared, q.pair, slots.raw(), (*C.uint16_t)(&batch[0]), C.int(len(batch))); result < 0 {
			return check("ibv_post_recv", result)
		}
	}
	return nil
}

// Close frees a shared queue. A pair's own goes with the pair.
func (q ReceiveQueue) Close() error {
	if q.shared == nil {
		return nil
	}
	return check("ibv_destroy_srq", C.weft_ibv_destroy_srq(q.shared))
}
