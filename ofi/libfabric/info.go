//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

// #include "binding.h"
import "C"

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Info describes what a provider offers on one address.
type Info struct{ c *C.struct_fi_info }

// FindConnected returns the named provider's connected endpoints on a local
// address: thread-safe, sharing their receives, and with plain registration.
func (l *Library) FindConnected(provider string, local netip.Addr) (*Info, error) {
	hints := C.weft_fi_dupinfo(nil)
	if hints == nil {
		return nil, Errno(C.FI_ENOMEM)
	}
	defer C.weft_fi_freeinfo(hints)
	hints.caps = C.FI_MSG | C.FI_RMA
	hints.ep_attr._type = C.FI_EP_MSG
	hints.ep_attr.rx_ctx_cnt = C.FI_SHARED_CONTEXT
	hints.domain_attr.threading = C.FI_THREAD_SAFE
	hints.domain_attr.data_progress = C.FI_PROGRESS_MANUAL
	hints.domain_attr.control_progress = C.FI_PROGRESS_MANUAL
	hints.domain_attr.cq_data_size = 8
	hints.fabric_attr.prov_name = C.CString(provider) // freed with the hints

	node := C.CString(local.String())
	defer C.free(unsafe.Pointer(node))
	var found *C.struct_fi_info
	if err := check("fi_getinfo", C.weft_fi_getinfo(l.api(), node, hints, &found)); err != nil {
		return nil, err
	}
	defer C.weft_fi_freeinfo(found)
	for entry := found; entry != nil; entry = entry.next {
		// Asking for a provider also returns those layered over it.
		if C.GoString(entry.fabric_attr.prov_name) == provider {
			return (&Info{entry}).clone()
		}
	}
	return nil, check("fi_getinfo", C.int(-C.FI_ENODATA))
}

func (i *Info) clone() (*Info, error) {
	c := C.weft_fi_dupinfo(i.c)
	if c == nil {
		return nil, Errno(C.FI_ENOMEM)
	}
	return &Info{c}, nil
}

// at returns a copy with another source address. The interface's index is the scope of a link-local one.
func (i *Info) at(source netip.AddrPort, interfaceIndex int) (*Info, error) {
	moved, err := i.clone()
	if err != nil {
		return nil, err
	}
	address := newSockaddr(source, interfaceIndex)
	C.free(moved.c.src_addr)
	moved.c.src_addr = C.CBytes(address[:]) // freed with the copy
	moved.c.addr_format, moved.c.src_addrlen = C.FI_SOCKADDR_IN6, unix.SizeofSockaddrInet6
	if source.Addr().Is4() {
		moved.c.addr_format, moved.c.src_addrlen = C.FI_SOCKADDR_IN, unix.SizeofSockaddrInet4
	}
	return moved, nil
}

// Free releases the description.
func (i *Info) Free() {
	C.weft_fi_freeinfo(i.c)
	i.c = nil
}

// sockaddr is a struct sockaddr_in or sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

func newSockaddr(address netip.AddrPort, interfaceIndex int) (s sockaddr) {
	binary.BigEndian.PutUint16(s[2:], address.Port())
	if ip := address.Addr(); ip.Is4() {
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET)
		copy(s[4:], ip.AsSlice())
	} else {
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET6)
		copy(s[8:], ip.AsSlice())
		if ip.IsLinkLocalUnicast() {
			binary.NativeEndian.PutUint32(s[24:], uint32(interfaceIndex))
		}
	}
	return s
}

// address is not valid for another family.
func (s *sockaddr) address() netip.Addr {
	switch binary.NativeEndian.Uint16(s[:]) {
	case unix.AF_INET:
		return netip.AddrFrom4([4]byte(s[4:]))
	case unix.AF_INET6:
		return netip.AddrFrom16([16]byte(s[8:])).Unmap()
	}
	return netip.Addr{}
}

// portOf returns the two bytes that hold the port, in either family.
func portOf(address unsafe.Pointer) []byte { return unsafe.Slice((*byte)(address), 4)[2:] }
