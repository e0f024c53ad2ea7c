package verbs

// #include <stdlib.h>
// #include "binding.h"
import "C"

import (
	"errors"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"weft/internal/sys"
)

// Batch is the most work that one call into the library posts or polls.
const Batch = C.WEFT_BATCH

// Status is the outcome of a work request.
type Status uint32

// The statuses that weft tells apart.
const (
	Success          Status = C.IBV_WC_SUCCESS
	LocalLength      Status = C.IBV_WC_LOC_LEN_ERR
	LocalOperation   Status = C.IBV_WC_LOC_QP_OP_ERR
	LocalProtection  Status = C.IBV_WC_LOC_PROT_ERR
	Flushed          Status = C.IBV_WC_WR_FLUSH_ERR
	LocalAccess      Status = C.IBV_WC_LOC_ACCESS_ERR
	RemoteInvalid    Status = C.IBV_WC_REM_INV_REQ_ERR
	RemoteAccess     Status = C.IBV_WC_REM_ACCESS_ERR
	RemoteOperation  Status = C.IBV_WC_REM_OP_ERR
	RetriesExhausted Status = C.IBV_WC_RETRY_EXC_ERR
)

// WorkID comes back in the completion of the request that carried it.
type WorkID uint64

// Completion is laid out as struct weft_completion.
type Completion struct {
	ID          WorkID
	Status      Status
	VendorError uint32
	Pair        PairNumber

	// These are junk unless a receive has succeeded.
	Length, Immediate uint32
	IsWrite           bool
}

var _ [C.sizeof_struct_weft_completion]byte = [unsafe.Sizeof(Completion{})]byte{}

// CompletionQueue is a completion queue with a descriptor to sleep on.
type CompletionQueue struct {
	channel *C.struct_ibv_comp_channel
	raw     *C.struct_ibv_cq
	polled  *[Batch]Completion
	queue   *C.struct_weft_queue
	peek    *sys.Peek // keeps queue from being freed
}

// NewCompletionQueue makes a queue of at least this many entries.
func (d *Device) NewCompletionQueue(entries int) (*CompletionQueue, error) {
	channel, errno := C.weft_ibv_create_comp_channel(d.context)
	if channel == nil {
		return nil, refused("ibv_create_comp_channel", errno)
	}
	q := &CompletionQueue{channel: channel, polled: new([Batch]Completion)}
	if err := unix.SetNonblock(int(channel.fd), true); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	if q.raw, errno = C.weft_ibv_create_cq(channel, C.int(entries)); q.raw == nil {
		return nil, errors.Join(refused("ibv_create_cq", errno), q.Close())
	}
	if q.queue, errno = C.weft_queue_new(q.raw); q.queue == nil {
		return nil, errors.Join(refused("malloc", errno), q.Close())
	}
	q.peek = &sys.Peek{Address: sys.Address(uintptr(unsafe.Pointer(q.queue)))}
	runtime.AddCleanup(q.peek, func(queue *C.struct_weft_queue) { C.free(unsafe.Pointer(queue)) }, q.queue)
	return q, nil
}

// Peek lets C look into the queue.
func (q *CompletionQueue) Peek() *sys.Peek { return q.peek }

// SetHasWork says whether peeks should report work even if the queue is empty.
func (q *CompletionQueue) SetHasWork(hasWork bool) {
	word, value := (*uint32)(&q.queue.go_has_work), uint32(0)
	if hasWork {
		value = 1
	}
	if atomic.LoadUint32(word) != value {
		atomic.StoreUint32(word, value)
	}
}

// EndPeeks returns once no peek enters the library any more.
func (q *CompletionQueue) EndPeeks() { C.weft_queue_end_peeks(q.queue) }

// Poll returns up to a Batch of completions, valid until the next call.
func (q *CompletionQueue) Poll() ([]Completion, error) {
	count := C.weft_queue_poll(C.weft_queue_address(q.peek.Address), (*C.struct_weft_completion)(unsafe.Pointer(q.polled)))
	return q.polled[:max(count, 0)], check("ibv_poll_cq", count)
}

// Descriptor becomes readable at the first completion after Arm.
func (q *CompletionQueue) Descriptor() int32 { return int32(q.channel.fd) }

// Arm clears the descriptor and asks for the next notification.
func (q *CompletionQueue) Arm() error { return check("ibv_req_notify_cq", C.weft_ibv_arm(q.raw)) }

// Close comes after the close of every queue pair that uses the queue.
func (q *CompletionQueue) Close() (err error) {
	if q.queue != nil {
		q.EndPeeks()
	}
	if q.raw != nil {
		err = check("ibv_destroy_cq", C.weft_ibv_destroy_cq(q.raw))
	}
	return errors.Join(err, check("ibv_destroy_comp_channel", C.weft_ibv_destroy_comp_channel(q.channel)))
}
