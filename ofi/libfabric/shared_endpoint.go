//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

// #include "shared.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"
)

// SharedEndpoint is an endpoint for any number of peers, with a completion
// queue and an address vector of its own. It has one life: only OpenEndpoint
// makes one, already enabled, and never beside another of its domain. On opx a
// second endpoint would overwrite the flow state of the first one's peers.
type SharedEndpoint struct {
	_       noCopy
	objects owner
	domain  *SharedDomain
	ep      *C.struct_fid_ep
	av      *C.struct_fid_av
	cq      CompletionQueue
	events  EventQueue
	peers   map[string]Peer
	isPSM3  bool
	// closeErr is why the endpoint would not close.
	closeErr error

	// Name is the address that peers insert.
	Name []byte
	// Accepted holds the wanted options that the provider took.
	Accepted map[Option]bool
}

// Option is an endpoint option that a provider may refuse.
type Option struct {
	number C.int
	value  C.bool
}

// The options.
var (
	// NoCUDACalls keeps the provider from calls that can deadlock with NCCL's kernels.
	NoCUDACalls = Option{C.WEFT_OPT_CUDA_API_PERMITTED, false}
	// NoSharedMemory sends even a host's own traffic through the NIC.
	NoSharedMemory = Option{C.WEFT_OPT_SHARED_MEMORY_PERMITTED, false}
	// EFASendsWholeLines and EFAWritesWholeLines make aligned 128 bytes land in order.
	EFASendsWholeLines  = Option{C.WEFT_OPT_EFA_SEND_WHOLE_LINES, true}
	EFAWritesWholeLines = Option{C.WEFT_OPT_EFA_WRITE_WHOLE_LINES, true}
)

// EndpointSpec says how to open an endpoint.
type EndpointSpec struct {
	Options    []Option
	EventQueue bool
	// Completions is the length of the completion queue, or zero for the provider's default.
	Completions int
}

// ErrOccupied refuses an endpoint whose predecessor is still open.
var ErrOccupied = errors.New("the domain has an open endpoint already")

// OpenEndpoint opens and enables the domain's endpoint.
func (d *SharedDomain) OpenEndpoint(spec EndpointSpec) (*SharedEndpoint, error) {
	if d.endpoint != nil {
		return nil, ErrOccupied
	}
	defer keepSignalHandlers()()
	e := &SharedEndpoint{domain: d, peers: map[string]Peer{}, Accepted: map[Option]bool{}}
	e.isPSM3 = C.GoString(d.info.c.fabric_attr.prov_name) == "psm3"
	err := e.openQueues(spec)
	if err == nil {
		err = e.enable(spec)
	}
	if err != nil {
		return nil, errors.Join(err, e.objects.Close())
	}
	d.endpoint = e
	return e, nil
}

func (e *SharedEndpoint) openQueues(spec EndpointSpec) error {
	if spec.EventQueue {
		var eq *C.struct_fid_eq
		if err := check("fi_eq_open", C.fi_eq_open(e.domain.fabric, &C.struct_fi_eq_attr{wait_obj: C.FI_WAIT_NONE}, &eq, nil)); err != nil {
			return err
		}
		e.objects.own(&eq.fid)
		e.events = EventQueue{eq, e.domain.keys}
	}
	var cq *C.struct_fid_cq
	attr := C.struct_fi_cq_attr{format: C.FI_CQ_FORMAT_DATA, wait_obj: C.FI_WAIT_NONE, size: C.size_t(spec.Completions)}
	if err := check("fi_cq_open", C.fi_cq_open(e.domain.domain, &attr, &cq, nil)); err != nil {
		return err
	}
	e.objects.own(&cq.fid)
	e.cq = CompletionQueue{cq: cq, keys: e.domain.keys}
	var av *C.struct_fid_av
	if err := check("fi_av_open", C.fi_av_open(e.domain.domain, &C.struct_fi_av_attr{_type: C.FI_AV_TABLE}, &av, nil)); err != nil {
		return err
	}
	e.objects.own(&av.fid)
	e.av = av
	return nil
}

func (e *SharedEndpoint) enable(spec EndpointSpec) error {
	var ep *C.struct_fid_ep
	if err := check("fi_endpoint", C.fi_endpoint(e.domain.domain, e.domain.info.c, &ep, nil)); err != nil {
		return err
	}
	e.objects.own(&ep.fid)
	e.ep = ep
	err := errors.Join(
		check("fi_ep_bind of the address vector", C.fi_ep_bind(ep, &e.av.fid, 0)),
		check("fi_ep_bind of the completion queue", C.fi_ep_bind(ep, &e.cq.cq.fid, C.FI_TRANSMIT|C.FI_RECV)),
	)
	if err == nil && spec.EventQueue {
		err = check("fi_ep_bind of the event queue", C.fi_ep_bind(ep, &e.events.eq.fid, 0))
	}
	if err != nil {
		return err
	}
	for _, option := range spec.Options {
		e.Accepted[option] = C.weft_fi_set_flag(ep, option.number, option.value) == 0
	}
	if err := check("fi_enable", C.fi_enable(ep)); err != nil {
		return err
	}
	name := make([]byte, MaxName)
	length := C.size_t(len(name))
	err = check("fi_getname", C.fi_getname(&ep.fid, start(name), &length))
	e.Name = name[:min(length, MaxName)]
	return err
}

// EFAEmulatesWrites reports whether the NIC lacks remote writes.
func (e *SharedEndpoint) EFAEmulatesWrites() bool { return bool(C.weft_fi_emulates_writes(e.ep)) }

// MaxName is the longest address of any provider.
const MaxName = 256

// Peer is an address that an endpoint can send to.
type Peer uint64

// Knows reports whether the name has been inserted.
func (e *SharedEndpoint) Knows(name []byte) bool {
	_, known := e.peers[string(name)]
	return known
}

// Insert returns the peer of this name. Names are inserted once and never
// removed, as some providers do not count an address's users.
func (e *SharedEndpoint) Insert(name []byte) (Peer, error) {
	if e.ep == nil {
		return 0, ErrClosed
	}
	if peer, known := e.peers[string(name)]; known {
		return peer, nil
	}
	if len(name) != len(e.Name) && e.domain.info.c.addr_format != C.FI_ADDR_STR {
		return 0, fmt.Errorf("the peer's address has %d bytes and ours %d; give both hosts the same libfabric release and NCCL_SOCKET_FAMILY",
			len(name), len(e.Name))
	}
	var peer C.fi_addr_t
	result := C.fi_av_insert(e.av, start(padded(name)), 1, &peer, 0, nil)
	if result == 0 {
		result = -C.FI_EADDRNOTAVAIL
	}
	if err := check("fi_av_insert", result); err != nil {
		return 0, err
	}
	e.peers[string(name)] = Peer(peer)
	return Peer(peer), nil
}

// FormatName returns a name in the provider's notation.
func (e *SharedEndpoint) FormatName(name []byte) string {
	var text [MaxName + 1]C.char
	length := C.size_t(MaxName)
	C.fi_av_straddr(e.av, start(padded(name)), &text[0], &length)
	return C.GoString(&text[0])
}

// padded ends a name that is text, and lets no provider read past the end of a peer's name.
func padded(name []byte) []byte {
	room := make([]byte, MaxName+1)
	copy(room[:MaxName], name)
	return room
}

// Close ends the endpoint's life, all its access to memory, and its hold on
// contexts. Regions that are bound to it must be closed first. If it fails, the
// domain gets no other endpoint, and later calls fail too.
func (e *SharedEndpoint) Close() error {
	if e.ep == nil {
		return cmp.Or(e.closeErr, ErrClosed)
	}
	e.ep = nil
	if e.closeErr = e.objects.Close(); e.closeErr == nil {
		e.domain.endpoint = nil
	}
	return e.closeErr
}

// ContextSize is the room that a Context of a shared endpoint must point to,
// outside Go's heap. The provider owns it until the operation completes.
const ContextSize = int(unsafe.Sizeof(C.struct_fi_context2{}))
