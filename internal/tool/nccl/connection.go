package nccl

// #include <stdlib.h>
// #include "abi.h"
import "C"

import "unsafe"

// HandleSize is the size of a connection handle.
const HandleSize = 128

// Handle is what listen writes and connect reads, outside the Go heap. Convert any 128 bytes of a Memory with
// (*Handle)(slice), or use NewHandle.
type Handle [HandleSize]byte

// NewHandle returns a handle full of garbage, in C memory.
func NewHandle() *Handle {
	handle := (*Handle)(C.malloc(HandleSize))
	for i := range handle {
		handle[i] = Poison
	}
	return handle
}

// Free releases a handle from NewHandle.
func (h *Handle) Free() { C.free(unsafe.Pointer(h)) }

// Comm is what send and receive comms have in common: memory is registered on it.
type Comm struct {
	table  *C.host_table
	object C.uintptr_t
}

// SendComm is the sending end of a connection.
type SendComm struct{ Comm }

// RecvComm is the receiving end of a connection.
type RecvComm struct{ Comm }

// ListenComm yields one RecvComm.
type ListenComm struct{ comm Comm }

// Listen fills the handle, for the peer to connect with.
func (n *Net) Listen(device int, handle *Handle) (*ListenComm, error) {
	out := C.host_listen(n.table, n.context, C.int(device), address(handle[:]))
	if err := check("listen", out.result); err != nil {
		return nil, err
	}
	if out.object == 0 {
		return nil, breach("listen succeeded with a NULL comm")
	}
	return &ListenComm{Comm{&n.table, out.object}}, nil
}

// Connect calls connect once. A nil comm means "not yet": call again with the same handle.
func (n *Net) Connect(device int, handle *Handle) (*SendComm, error) {
	out := C.host_connect(n.table, n.context, C.int(device), n.trafficClass, address(handle[:]))
	if made, err := commMade("connect", out); !made {
		return nil, err
	}
	return &SendComm{Comm{&n.table, out.object}}, nil
}

// Accept calls accept once. A nil comm means "not yet".
func (l *ListenComm) Accept() (*RecvComm, error) {
	out := C.host_accept(*l.comm.table, l.comm.object)
	if made, err := commMade("accept", out); !made {
		return nil, err
	}
	return &RecvComm{Comm{l.comm.table, out.object}}, nil
}

func commMade(call string, out C.host_object) (bool, error) {
	err := check(call, out.result)
	if err != nil && out.object != 0 {
		return false, breach(err.Error() + ", yet the comm is not NULL")
	}
	return out.object != 0, err
}

// NullSendComm is the NULL that NCCL may close after a failed set-up.
func (n *Net) NullSendComm() *SendComm { return &SendComm{Comm{table: &n.table}} }

// NullRecvComm is the NULL that NCCL may close after a failed set-up.
func (n *Net) NullRecvComm() *RecvComm { return &RecvComm{Comm{table: &n.table}} }

// Close calls closeSend.
func (c *SendComm) Close() error { return c.close("closeSend", C.SLOT_CLOSE_SEND) }

// Close calls closeRecv.
func (c *RecvComm) Close() error { return c.close("closeRecv", C.SLOT_CLOSE_RECV) }

// Close calls closeListen.
func (l *ListenComm) Close() error { return l.comm.close("closeListen", C.SLOT_CLOSE_LISTEN) }

func (c *Comm) close(call string, slot C.int) error {
	return check(call, C.host_close(*c.table, slot, c.object))
}

// Region is a registration (mhandle). The zero Region is NULL.
type Region struct{ object C.uintptr_t }

// RegMr registers memory on the comm.
func (c *Comm) RegMr(data []byte, kind PointerType) (Region, error) {
	return regionMade("regMr", C.host_reg_mr(*c.table, c.object, address(data), C.size_t(len(data)), C.int(kind)))
}

// RegMrDmaBuf registers the memory that lies at offset in the dma-buf fd.
func (c *Comm) RegMrDmaBuf(data []byte, kind PointerType, offset uint64, fd int) (Region, error) {
	if C.host_slot_value(*c.table, C.SLOT_REG_MR_DMA_BUF) == 0 {
		return Region{}, ErrNoDmaBuf
	}
	return regionMade("regMrDmaBuf", C.host_reg_mr_dma_buf(
		*c.table, c.object, address(data), C.size_t(len(data)), C.int(kind), C.uint64_t(offset), C.int(fd)))
}

// regionMade lets a NULL mhandle pass, as NCCL does for its own buffers; compare with Region{} to be stricter.
func regionMade(call string, out C.host_object) (Region, error) {
	return Region{out.object}, check(call, out.result)
}

// DeregMr ends one registration.
func (c *Comm) DeregMr(region Region) error {
	return check("deregMr", C.host_dereg_mr(*c.table, c.object, region.object))
}
