//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

// #include "shared.h"
import "C"

import (
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"unsafe"
)

// Query asks for a provider's shared endpoints. They are thread-safe, carry
// tagged messages, and are asked for no order.
type Query struct {
	Provider string
	// Local is the address to use, for a provider that runs over IP.
	Local netip.Addr
	// Writes asks for remote writes with CQ data, and GPU for GPU memory and
	// remote reads.
	Writes, GPU bool
	// OneHost admits a provider that cannot reach other hosts.
	OneHost bool
}

// FindShared returns the first entry for each of the provider's domains.
func (l *Library) FindShared(q Query) ([]*Info, error) {
	hints := C.weft_fi_dupinfo(nil)
	if hints == nil {
		return nil, Errno(C.FI_ENOMEM)
	}
	defer C.weft_fi_freeinfo(hints)
	q.fill(hints)
	var node *C.char
	if q.Local.IsValid() {
		node = C.CString(q.Local.String())
		defer C.free(unsafe.Pointer(node))
	}
	var found *C.struct_fi_info
	if err := check("fi_getinfo", C.weft_fi_getinfo(l.api(), node, hints, &found)); err != nil {
		return nil, err
	}
	defer C.weft_fi_freeinfo(found)

	var infos []*Info
	seen := map[string]bool{}
	for entry := found; entry != nil; entry = entry.next {
		domain := C.GoString(entry.domain_attr.name)
		if seen[domain] || C.GoString(entry.fabric_attr.prov_name) != q.Provider {
			continue
		}
		if info, err := (&Info{entry}).clone(); err == nil {
			seen[domain], infos = true, append(infos, info)
		}
	}
	if len(infos) == 0 {
		return nil, check("fi_getinfo", C.int(-C.FI_ENODATA))
	}
	return infos, nil
}

func (q Query) fill(hints *C.struct_fi_info) {
	hints.caps = C.FI_TAGGED
	hints.mode = C.FI_CONTEXT | C.FI_CONTEXT2 | C.FI_ASYNC_IOV
	hints.ep_attr._type = C.FI_EP_RDM
	hints.fabric_attr.prov_name = C.CString(q.Provider) // freed with the hints
	domain := hints.domain_attr
	domain.threading = C.FI_THREAD_SAFE
	domain.data_progress = C.FI_PROGRESS_MANUAL
	domain.resource_mgmt = C.FI_RM_ENABLED
	domain.av_type = C.FI_AV_TABLE
	domain.mr_mode = C.FI_MR_LOCAL | C.FI_MR_VIRT_ADDR | C.FI_MR_ALLOCATED | C.FI_MR_PROV_KEY | C.FI_MR_ENDPOINT
	if !q.OneHost {
		hints.caps |= C.FI_LOCAL_COMM | C.FI_REMOTE_COMM
	}
	if q.Writes {
		hints.caps |= C.FI_RMA
		domain.cq_data_size = 4
	}
	if q.GPU {
		hints.caps |= C.FI_RMA | C.FI_HMEM
		domain.mr_mode |= C.FI_MR_HMEM
	}
}

// Traits are the terms on which a provider serves one domain.
type Traits struct {
	Domain string
	// LocalRegions demands that all memory be registered, and BoundRegions that
	// each region be bound to the endpoint.
	LocalRegions, BoundRegions bool
	// VirtualAddresses says that peers name memory by address, not by offset.
	VirtualAddresses bool
	ProviderKeys     bool
	KeyBits, TagBits int
	DataBits         int
	MaxTransfer      int
	ReceiveQueue     int

	// These describe the NIC, and are zero where the provider does not say.
	PCIAddress string
	SpeedMbps  int
	Address    netip.Addr
}

// Traits reads the description.
func (i *Info) Traits() Traits {
	domain := i.c.domain_attr
	t := Traits{
		Domain:           C.GoString(domain.name),
		LocalRegions:     domain.mr_mode&C.FI_MR_LOCAL != 0,
		BoundRegions:     domain.mr_mode&C.FI_MR_ENDPOINT != 0,
		VirtualAddresses: domain.mr_mode&C.FI_MR_VIRT_ADDR != 0,
		ProviderKeys:     domain.mr_mode&C.FI_MR_PROV_KEY != 0,
		KeyBits:          8 * int(min(domain.mr_key_size, 8)),
		TagBits:          bits.Len64(uint64(i.c.ep_attr.mem_tag_format)),
		DataBits:         8 * int(min(domain.cq_data_size, 8)),
		MaxTransfer:      int(min(i.c.ep_attr.max_msg_size, math.MaxInt)),
		ReceiveQueue:     int(min(i.c.rx_attr.size, math.MaxInt)),
	}
	switch i.c.addr_format {
	case C.FI_SOCKADDR, C.FI_SOCKADDR_IN, C.FI_SOCKADDR_IN6:
		var source sockaddr
		if i.c.src_addr != nil {
			copy(source[:], unsafe.Slice((*byte)(i.c.src_addr), i.c.src_addrlen))
		}
		t.Address = source.address()
	}
	if nic := i.c.nic; nic != nil {
		// Some releases of opx say PCI, and leave the address zero.
		if pci := C.weft_fi_pci(nic); pci != nil && *pci != (C.struct_fi_pci_attr{}) {
			t.PCIAddress = fmt.Sprintf("%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id)
		}
		if nic.link_attr != nil {
			t.SpeedMbps = int(nic.link_attr.speed / 1e6)
		}
	}
	return t
}
