package nccl

/*
#cgo noescape host_irecv
#cgo nocallback host_irecv
#cgo noescape host_iflush
#cgo nocallback host_iflush
#include "abi.h"
*/
import "C"

import "fmt"

// Limits of the ABI.
const (
	MaxGroup    = C.HOST_MAX_GROUP // buffers in one receive
	MaxRequests = 32               // requests in flight on a comm, for each buffer of a group
)

const (
	staleObject        = C.uintptr_t(Poison * 0x0101010101010101)
	staleInt           = C.int(Poison*0x01010101 - 1<<32)
	optionalCompletion = C.uintptr_t(1)
)

// Buffer is one message's memory, inside a registered Region.
type Buffer struct {
	Data   []byte
	Tag    int
	Region Region
}

func (b *Buffer) raw() C.host_buffer {
	return C.host_buffer{data: address(b.Data), size: C.size_t(len(b.Data)), region: b.Region.object, tag: C.int(b.Tag)}
}

// Request is an operation in flight. Posting and testing do not allocate.
type Request struct {
	table   *C.host_table
	object  C.uintptr_t
	buffers int
}

// Posted is false for a NULL request: a send or receive to offer again, or a flush that is already over.
func (r Request) Posted() bool { return r.object != 0 }

// Isend offers one message.
func (c *SendComm) Isend(buffer Buffer) (Request, error) {
	return c.request("isend", C.host_isend(*c.table, c.object, buffer.raw()), 1)
}

// Irecv offers a group of 1 to MaxGroup buffers.
func (c *RecvComm) Irecv(buffers ...Buffer) (Request, error) { return c.irecv(buffers, staleObject) }

// IrecvLL offers one buffer with the optional-completion hint, which marks LL and LL128 receives from v9.
func (c *RecvComm) IrecvLL(buffer Buffer) (Request, error) {
	if c.table.abi < 9 {
		return c.Irecv(buffer)
	}
	return c.irecv([]Buffer{buffer}, optionalCompletion)
}

func (c *RecvComm) irecv(buffers []Buffer, onEntry C.uintptr_t) (Request, error) {
	var group [MaxGroup]C.host_buffer
	for i := range buffers {
		group[i] = buffers[i].raw()
	}
	out := C.host_irecv(*c.table, c.object, C.int(len(buffers)), &group[0], onEntry)
	if out.object == onEntry {
		out.object = staleObject
	}
	return c.request("irecv", out, len(buffers))
}

// Iflush makes received buffers, cut to the sizes that Test reported, visible to the GPU.
func (c *RecvComm) Iflush(buffers ...Buffer) (Request, error) {
	var group [MaxGroup]C.host_buffer
	for i := range buffers {
		group[i] = buffers[i].raw()
	}
	return c.request("iflush", C.host_iflush(*c.table, c.object, C.int(len(buffers)), &group[0]), len(buffers))
}

func (c *Comm) request(call string, out C.host_object, buffers int) (Request, error) {
	if out.result != 0 {
		return Request{}, check(call, out.result)
	}
	if out.object == staleObject {
		return Request{}, breach(call + " left *request unwritten")
	}
	return Request{c.table, out.object, buffers}, nil
}

// Test polls the request, which must not be tested again once done. On completion sizes gets the byte count of
// each buffer; with nil, the plugin is passed NULL.
func (r Request) Test(sizes []int) (done bool, err error) {
	var withSizes C.int
	if sizes != nil {
		withSizes = 1
	}
	out := C.host_test(*r.table, r.object, withSizes)
	switch {
	case out.result != 0:
		return false, check("test", out.result)
	case out.done == 0:
		return false, nil
	case out.done != 1:
		return false, breach("test left *done neither 0 nor 1")
	case sizes == nil:
		return true, nil
	case out.sizes[r.buffers] != staleInt:
		return false, breach(fmt.Sprintf("test wrote more than %d sizes", r.buffers))
	}
	for i := range r.buffers {
		if out.sizes[i] == staleInt {
			return false, breach("test left a size unwritten")
		}
		sizes[i] = int(out.sizes[i])
	}
	return true, nil
}
