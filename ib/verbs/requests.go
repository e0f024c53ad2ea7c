package verbs

// #include "binding.h"
import "C"

import "unsafe"

// Opcode says what a Request does.
type Opcode uint32

// The operations that weft posts.
const (
	Send               Opcode = C.IBV_WR_SEND
	Write              Opcode = C.IBV_WR_RDMA_WRITE
	WriteWithImmediate Opcode = C.IBV_WR_RDMA_WRITE_WITH_IMM
	Read               Opcode = C.IBV_WR_RDMA_READ
)

// Flags qualify a Request.
type Flags uint32

// Signaled asks for a completion. Inline has the CPU copy the bytes.
const (
	Signaled Flags = C.IBV_SEND_SIGNALED
	Inline   Flags = C.IBV_SEND_INLINE
)

// Request is laid out as struct weft_request.
type Request struct {
	ID                                WorkID
	Address, RemoteAddress            uint64
	Length, Key, RemoteKey, Immediate uint32
	Opcode                            Opcode
	Flags                             Flags
}

var _ [C.sizeof_struct_weft_request]byte = [unsafe.Sizeof(Request{})]byte{}

// Post posts from one request to a Batch of them, with one doorbell.
func (p *Pair) Post(requests []Request) error {
	first := (*C.struct_weft_request)(unsafe.Pointer(&requests[0]))
	return check("ibv_post_send", C.weft_ibv_post(C.weft_pair_address(uintptr(unsafe.Pointer(p.raw))), first, C.int(len(requests))))
}
