//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

// #include "shared.h"
import "C"

import (
	"errors"

	"weft/internal/sys"
)

// SharedDomain is a domain that has at most one endpoint at a time.
type SharedDomain struct {
	owner
	info     *Info
	keys     *keyLock
	fabric   *C.struct_fid_fabric
	domain   *C.struct_fid_domain
	endpoint *SharedEndpoint // nil while there is none
}

// OpenSharedDomain opens a domain. The info must outlive it.
func OpenSharedDomain(info *Info) (*SharedDomain, error) {
	defer keepSignalHandlers()()
	var fabric *C.struct_fid_fabric
	if err := check("fi_fabric", C.weft_fi_fabric(info.c, &fabric)); err != nil {
		return nil, err
	}
	d := &SharedDomain{info: info, keys: newKeyLock(info), fabric: fabric}
	d.own(&fabric.fid)
	var domain *C.struct_fid_domain
	if result := C.fi_domain(fabric, info.c, &domain, nil); result < 0 {
		return nil, errors.Join(&DomainError{Errno(-result)}, d.Close())
	}
	d.own(&domain.fid)
	d.domain = domain
	return d, nil
}

// HasEndpoint reports whether an endpoint is open on the domain.
func (d *SharedDomain) HasEndpoint() bool { return d.endpoint != nil }

// DomainError is a provider's refusal to open a NIC.
type DomainError struct{ Code Errno }

func (e *DomainError) Error() string { return "fi_domain: " + e.Code.Error() }
func (e *DomainError) Unwrap() error { return e.Code }

// Access is what a region may be used for.
type Access uint64

// The kinds of access.
const (
	SendFrom     Access = C.FI_SEND
	ReceiveInto  Access = C.FI_RECV
	WriteFrom    Access = C.FI_WRITE
	ReadInto     Access = C.FI_READ
	PeersWrite   Access = C.FI_REMOTE_WRITE
	PeersRead    Access = C.FI_REMOTE_READ
	noDescriptor        = -1
)

// MemoryKind says whose memory a range is.
type MemoryKind uint32

// The kinds of memory.
const (
	HostMemory MemoryKind = C.FI_HMEM_SYSTEM
	CUDAMemory MemoryKind = C.FI_HMEM_CUDA
	ROCmMemory MemoryKind = C.FI_HMEM_ROCR
)

// Registration describes memory to register.
type Registration struct {
	Memory []byte
	Kind   MemoryKind
	Access Access
	// Key counts unless the provider chooses keys.
	Key uint64
	// ByDMABuf says that the memory lies at Offset in the dma-buf FD.
	ByDMABuf bool
	FD       int
	Offset   uint64
}

// Descriptor goes with every use of registered memory.
type Descriptor uint64

// NoKey is the key of no region.
const NoKey uint64 = C.FI_KEY_NOTAVAIL

// SharedRegion is a region, and the names that it goes by.
type SharedRegion struct {
	Region
	Key        uint64
	Descriptor Descriptor
}

// Register registers memory and, where the provider demands it, binds it to the
// endpoint. It must not overlap the opening or closing of one.
func (d *SharedDomain) Register(r Registration) (SharedRegion, error) {
	what := C.struct_weft_registration{
		address: C.uint64_t(sys.AddressOf(r.Memory)), length: C.uint64_t(len(r.Memory)),
		access: C.uint64_t(r.Access), key: C.uint64_t(r.Key), iface: uint32(r.Kind), dmabuf: noDescriptor,
	}
	if r.ByDMABuf {
		what.dmabuf, what.dmabuf_offset = C.int(r.FD), C.uint64_t(r.Offset)
	}
	var mr *C.struct_fid_mr
	if err := d.keys.change(func() error { return check("fi_mr_regattr", C.weft_fi_register(d.domain, what, &mr)) }); err != nil {
		return SharedRegion{}, err
	}
	if err := d.bind(mr); err != nil {
		return SharedRegion{}, errors.Join(err, Region{mr, d.keys}.Close())
	}
	return SharedRegion{Region{mr, d.keys}, uint64(C.fi_mr_key(mr)), Descriptor(C.weft_fi_mr_desc(mr))}, nil
}

func (d *SharedDomain) bind(mr *C.struct_fid_mr) error {
	if d.info.c.domain_attr.mr_mode&C.FI_MR_ENDPOINT == 0 {
		return nil
	}
	if d.endpoint == nil {
		return ErrClosed
	}
	if err := check("fi_mr_bind", C.fi_mr_bind(mr, &d.endpoint.ep.fid, 0)); err != nil {
		return err
	}
	return check("fi_mr_enable", C.fi_mr_enable(mr))
}
