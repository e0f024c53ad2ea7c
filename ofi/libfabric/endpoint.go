//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

/*
#cgo nocallback weft_fi_senddata
#cgo nocallback weft_fi_writedata
#cgo nocallback weft_fi_deliver
#include "binding.h"

static ssize_t weft_fi_deliver(struct fid_ep *ep, void *buffer, size_t length, uint64_t data,
			       uint64_t address, uint64_t key, uint64_t context) {
	struct iovec source = {buffer, length};
	struct fi_rma_iov target = {address, length, key};
	struct fi_msg_rma write = {
		.msg_iov = &source, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .rma_iov = &target, .rma_iov_count = 1,
		.context = weft_context(context), .data = data,
	};
	return fi_writemsg(ep, &write, FI_COMPLETION | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE);
}
*/
import "C"

import (
	"errors"
	"net/netip"
	"unsafe"
)

// Endpoint has one life. Only Dial and Accept make one, already enabled, and
// nothing opens or enables it again. After Close it refuses all use.
type Endpoint struct {
	_  noCopy
	ep *C.struct_fid_ep
}

// noCopy makes go vet refuse a second owner.
type noCopy struct{}

func (*noCopy) Lock()   {}
func (*noCopy) Unlock() {}

// ErrClosed is returned for an endpoint whose life is over.
var ErrClosed = errors.New("the endpoint is closed")

// Dial starts a connection, whose outcome is an event with this context.
func (d *Domain) Dial(from netip.Addr, to netip.AddrPort, interfaceIndex int, data []byte, context Context) (*Endpoint, error) {
	source, err := d.info.at(netip.AddrPortFrom(from, 0), interfaceIndex)
	if err != nil {
		return nil, err
	}
	defer source.Free()
	e, err := d.openEndpoint(source, context)
	if err != nil {
		return nil, err
	}
	address := newSockaddr(to, interfaceIndex)
	if err := check("fi_connect", C.fi_connect(e.ep, unsafe.Pointer(&address), start(data), C.size_t(len(data)))); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Accept takes a request of the listener.
func (d *Domain) Accept(from *Listener, request *Request, context Context) (*Endpoint, error) {
	e, err := d.openEndpoint(&request.info, context)
	if err == nil {
		if err = check("fi_accept", C.fi_accept(e.ep, nil, 0)); err != nil {
			err = errors.Join(err, e.Close())
		}
	}
	if err != nil {
		from.Reject(request)
		return nil, err
	}
	request.info.Free()
	return e, nil
}

func (d *Domain) openEndpoint(info *Info, context Context) (*Endpoint, error) {
	var ep *C.struct_fid_ep
	if err := check("fi_endpoint", C.weft_fi_endpoint(d.domain, info.c, &ep, C.uint64_t(context))); err != nil {
		return nil, err
	}
	e := &Endpoint{ep: ep}
	err := errors.Join(
		check("fi_ep_bind of the event queue", C.fi_ep_bind(ep, &d.Events.eq.fid, 0)),
		check("fi_ep_bind of the shared receives", C.fi_ep_bind(ep, &d.receives.fid, 0)),
		check("fi_ep_bind of the completion queue", C.fi_ep_bind(ep, &d.Completions.cq.fid, C.FI_TRANSMIT|C.FI_RECV)),
	)
	if err == nil {
		err = check("fi_enable", C.fi_enable(ep))
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// LocalPort returns the port of this end of the connection.
func (e *Endpoint) LocalPort() (uint16, error) {
	if e.ep == nil {
		return 0, ErrClosed
	}
	return localPort(&e.ep.fid)
}

// Send posts a message. Its memory must not be Go's.
func (e *Endpoint) Send(message []byte, data uint64, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	return check("fi_senddata", C.weft_fi_senddata(e.ep, start(message), C.size_t(len(message)), C.uint64_t(data), C.uint64_t(context)))
}

// Write posts a remote write. Its memory must not be Go's.
func (e *Endpoint) Write(source []byte, data, address, key uint64, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	return check("fi_writedata", C.weft_fi_writedata(e.ep, start(source), C.size_t(len(source)),
		C.uint64_t(data), C.uint64_t(address), C.uint64_t(key), C.uint64_t(context)))
}

// Deliver is a Write that completes only when the peer has the bytes.
func (e *Endpoint) Deliver(source []byte, data, address, key uint64, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	return check("fi_writemsg", C.weft_fi_deliver(e.ep, start(source), C.size_t(len(source)),
		C.uint64_t(data), C.uint64_t(address), C.uint64_t(key), C.uint64_t(context)))
}

// Close ends the endpoint's life, and all its access to memory.
func (e *Endpoint) Close() error {
	if e.ep == nil {
		return ErrClosed
	}
	ep := e.ep
	e.ep = nil
	return closeFid("an endpoint", &ep.fid)
}
