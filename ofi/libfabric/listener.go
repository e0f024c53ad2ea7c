//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

// #include "binding.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"unsafe"
)

// Listener is a passive endpoint. Any domain may accept its requests.
type Listener struct {
	owner
	Events EventQueue
	Port   uint16
	pep    *C.struct_fid_pep
}

// Request is a connection that asks to be accepted. It must be given to
// Domain.Accept or Listener.Reject, once.
type Request struct {
	info Info
	Data []byte
}

// Listen listens on an address of an interface. Port zero takes any free one.
func Listen(info *Info, address netip.AddrPort, interfaceIndex int) (*Listener, error) {
	at, err := info.at(address, interfaceIndex)
	if err != nil {
		return nil, err
	}
	defer at.Free()
	l := &Listener{}
	if err := l.open(at); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Listener) open(info *Info) error {
	fabric, events, err := l.openFabric(info)
	if err != nil {
		return err
	}
	var pep *C.struct_fid_pep
	if err := check("fi_passive_ep", C.fi_passive_ep(fabric, info.c, &pep, nil)); err != nil {
		return err
	}
	l.own(&pep.fid)
	l.Events, l.pep = events, pep
	if err := check("fi_pep_bind", C.fi_pep_bind(pep, &events.eq.fid, 0)); err != nil {
		return err
	}
	if err := check("fi_listen", C.fi_listen(pep)); err != nil {
		return err
	}
	l.Port, err = localPort(&pep.fid)
	return err
}

func localPort(socket *C.struct_fid) (uint16, error) {
	var name sockaddr
	length := C.size_t(len(name))
	err := check("fi_getname", C.fi_getname(socket, unsafe.Pointer(&name), &length))
	return binary.BigEndian.Uint16(portOf(unsafe.Pointer(&name))), err
}

// Reject refuses a request.
func (l *Listener) Reject(request *Request) {
	C.fi_reject(l.pep, request.info.c.handle, nil, 0) // the caller is dropped even if it cannot be told
	request.info.Free()
}
