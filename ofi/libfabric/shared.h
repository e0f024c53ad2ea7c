// What shared (FI_EP_RDM) endpoints add to binding.h. Descriptors cross as
// integers, like contexts.
#ifndef WEFT_LIBFABRIC_SHARED_H
#define WEFT_LIBFABRIC_SHARED_H

#include <rdma/fi_tagged.h>
#include <stdbool.h>

#include "binding.h"

// Options that the oldest supported headers lack.
#define WEFT_OPT_CUDA_API_PERMITTED 10
#define WEFT_OPT_SHARED_MEMORY_PERMITTED 11
#define WEFT_OPT_EFA_EMULATED_WRITE (-0x0efa0000 + 2)
#define WEFT_OPT_EFA_SEND_WHOLE_LINES (-0x0efa0000 + 5)
#define WEFT_OPT_EFA_WRITE_WHOLE_LINES (-0x0efa0000 + 6)

struct weft_registration {
	uint64_t address, length, access, key;
	enum fi_hmem_iface iface;
	int dmabuf; // or -1
	uint64_t dmabuf_offset;
};

int weft_fi_register(struct fid_domain *domain, struct weft_registration what, struct fid_mr **mr);

static inline uint64_t weft_fi_mr_desc(struct fid_mr *mr) { return (uintptr_t)fi_mr_desc(mr); }

static inline int weft_fi_set_flag(struct fid_ep *ep, int option, bool value) {
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// A provider that does not know the option is older than writes in hardware.
static inline bool weft_fi_emulates_writes(struct fid_ep *ep) {
	bool emulates = true;
	size_t length = sizeof emulates;
	return fi_getopt(&ep->fid, FI_OPT_ENDPOINT, WEFT_OPT_EFA_EMULATED_WRITE, &emulates, &length) != 0 || emulates;
}

static inline struct fi_pci_attr *weft_fi_pci(struct fid_nic *nic) {
	return nic->bus_attr && nic->bus_attr->bus_type == FI_BUS_PCI ? &nic->bus_attr->attr.pci : NULL;
}

static inline ssize_t weft_fi_tsend(struct fid_ep *ep, const void *buffer, size_t length, uint64_t descriptor,
				    fi_addr_t peer, uint64_t tag, uint64_t context) {
	return fi_tsend(ep, buffer, length, weft_context(descriptor), peer, tag, weft_context(context));
}

ssize_t weft_psm3_tsend(struct fid_ep *ep, const void *buffer, size_t length, uint64_t descriptor, fi_addr_t peer, uint64_t tag,
			uint64_t context);

static inline ssize_t weft_fi_trecv(struct fid_ep *ep, void *buffer, size_t length, uint64_t descriptor, uint64_t tag,
				    uint64_t context) {
	return fi_trecv(ep, buffer, length, weft_context(descriptor), FI_ADDR_UNSPEC, tag, 0, weft_context(context));
}

static inline ssize_t weft_fi_write_to(struct fid_ep *ep, const void *buffer, size_t length, uint64_t descriptor,
				       uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key, uint64_t context) {
	return fi_writedata(ep, buffer, length, weft_context(descriptor), data, peer, address, key, weft_context(context));
}

static inline ssize_t weft_fi_write_plain(struct fid_ep *ep, const void *buffer, size_t length, uint64_t descriptor,
					    fi_addr_t peer, uint64_t address, uint64_t key, uint64_t context) {
	return fi_write(ep, buffer, length, weft_context(descriptor), peer, address, key, weft_context(context));
}

static inline ssize_t weft_fi_read_from(struct fid_ep *ep, void *buffer, size_t length, uint64_t descriptor,
					fi_addr_t peer, uint64_t address, uint64_t key, uint64_t context) {
	return fi_read(ep, buffer, length, weft_context(descriptor), peer, address, key, weft_context(context));
}

static inline void weft_fi_cancel(struct fid_ep *ep, uint64_t context) { fi_cancel(&ep->fid, weft_context(context)); }

#endif
