//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

/*
#cgo noescape weft_fi_recv
#cgo nocallback weft_fi_recv
#include "binding.h"
*/
import "C"

import (
	"errors"
	"slices"
	"unsafe"
)

// Context comes back with an operation's completion, or an endpoint's events.
type Context uint64

// owner closes what it was given in reverse order, as libfabric requires.
type owner struct{ fids []*C.struct_fid }

func (o *owner) own(fid *C.struct_fid) { o.fids = append(o.fids, fid) }

// Close closes the objects. A second call does nothing.
func (o *owner) Close() error {
	var errs []error
	for _, fid := range slices.Backward(o.fids) {
		errs = append(errs, closeFid("a libfabric object", fid))
	}
	o.fids = nil
	return errors.Join(errs...)
}

// openFabric opens a fabric and an event queue on it. Each user has its own
// fabric, because reading an event queue polls every domain of the fabric.
func (o *owner) openFabric(info *Info) (*C.struct_fid_fabric, EventQueue, error) {
	var fabric *C.struct_fid_fabric
	if err := check("fi_fabric", C.weft_fi_fabric(info.c, &fabric)); err != nil {
		return nil, EventQueue{}, err
	}
	o.own(&fabric.fid)
	// With a wait object, some releases start a progress thread of their own.
	attr := C.struct_fi_eq_attr{wait_obj: C.FI_WAIT_NONE}
	var eq *C.struct_fid_eq
	if err := check("fi_eq_open", C.fi_eq_open(fabric, &attr, &eq, nil)); err != nil {
		return nil, EventQueue{}, err
	}
	o.own(&eq.fid)
	return fabric, EventQueue{eq: eq}, nil
}

// Domain is a domain with the queues and receives that all its endpoints share.
type Domain struct {
	owner
	Events      EventQueue
	Completions CompletionQueue

	info     *Info
	keys     *keyLock
	domain   *C.struct_fid_domain
	receives *C.struct_fid_ep
}

// OpenDomain opens a domain. The info must outlive it.
func OpenDomain(info *Info) (*Domain, error) {
	d := &Domain{info: info, keys: newKeyLock(info)}
	if err := d.open(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Domain) open() error {
	fabric, events, err := d.openFabric(d.info)
	if err != nil {
		return err
	}
	var domain *C.struct_fid_domain
	if err := check("fi_domain", C.fi_domain(fabric, d.info.c, &domain, nil)); err != nil {
		return err
	}
	d.own(&domain.fid)
	d.Events, d.domain = EventQueue{events.eq, d.keys}, domain
	if d.Completions, err = d.openCompletionQueue(); err != nil {
		return err
	}
	var receives *C.struct_fid_ep
	if err := check("fi_srx_context", C.fi_srx_context(domain, d.info.c.rx_attr, &receives, nil)); err != nil {
		return err
	}
	d.own(&receives.fid)
	d.receives = receives
	return nil
}

// Receive posts a buffer, which must not be Go's, for any endpoint's message.
func (d *Domain) Receive(buffer []byte, context Context) error {
	d.keys.beginLookups()
	defer d.keys.endLookups()
	return check("fi_recv", C.weft_fi_recv(d.receives, start(buffer), C.size_t(len(buffer)), C.uint64_t(context)))
}

// Region is memory that peers may write to.
type Region struct {
	mr   *C.struct_fid_mr
	keys *keyLock
}

// Expose lets peers that know key write to memory, by offsets from its start.
func (d *Domain) Expose(memory []byte, key uint64) (Region, error) {
	var mr *C.struct_fid_mr
	err := d.keys.change(func() error {
		return check("fi_mr_reg", C.fi_mr_reg(d.domain, start(memory), C.size_t(len(memory)), C.FI_REMOTE_WRITE, 0, C.uint64_t(key), 0, &mr, nil))
	})
	return Region{mr, d.keys}, err
}

// Close refuses new writes. One that has begun goes on until its endpoint closes.
func (r Region) Close() error {
	return r.keys.change(func() error { return closeFid("a memory region", &r.mr.fid) })
}

func start(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }
