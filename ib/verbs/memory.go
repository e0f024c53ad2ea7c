package verbs

// #include "binding.h"
import "C"

import "weft/internal/sys"

// Access is what the NIC may do with memory, or through a queue pair.
type Access int

// The kinds of access. RelaxedOrdering needs a Library that knows it.
const (
	LocalWrite      Access = C.IBV_ACCESS_LOCAL_WRITE
	RemoteWrite     Access = C.IBV_ACCESS_REMOTE_WRITE
	RemoteRead      Access = C.IBV_ACCESS_REMOTE_READ
	RelaxedOrdering Access = C.WEFT_ACCESS_RELAXED_ORDERING
)

// Region is registered memory, which transfers name by its virtual addresses.
type Region struct {
	LocalKey, RemoteKey uint32

	raw *C.struct_ibv_mr
}

// Register pins memory by its address, without touching it.
func (d *Device) Register(memory []byte, access Access) (Region, error) {
	raw, errno := C.weft_ibv_reg_mr(d.domain, address(memory), C.size_t(len(memory)), C.int(access))
	return newRegion("ibv_reg_mr", raw, errno)
}

// RegisterDMABuf registers the memory that lies at offset in a dma-buf. A
// library without the call answers EOPNOTSUPP, as a driver does.
func (d *Device) RegisterDMABuf(memory []byte, fd int, offset uint64, access Access) (Region, error) {
	raw, errno := C.weft_ibv_reg_dmabuf_mr(d.domain, C.uint64_t(offset), C.size_t(len(memory)), address(memory), C.int(fd), C.int(access))
	return newRegion("ibv_reg_dmabuf_mr", raw, errno)
}

func newRegion(call string, raw *C.struct_ibv_mr, errno error) (Region, error) {
	if raw == nil {
		return Region{}, refused(call, errno)
	}
	return Region{uint32(raw.lkey), uint32(raw.rkey), raw}, nil
}

// Close ends the registration.
func (r Region) Close() error { return check("ibv_dereg_mr", C.weft_ibv_dereg_mr(r.raw)) }

func address(memory []byte) C.uint64_t { return C.uint64_t(sys.AddressOf(memory)) }
