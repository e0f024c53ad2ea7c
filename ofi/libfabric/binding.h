// Wrappers for what cgo cannot call: libfabric's inline functions, and the few
// entry points that are looked up at run time. Contexts cross as integers.
#ifndef WEFT_LIBFABRIC_BINDING_H
#define WEFT_LIBFABRIC_BINDING_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#define WEFT_CONNECTION_DATA 256

// Newer libraries use longer structs than old headers declare.
#define WEFT_GROWTH 64

// These two go in pairs, on one thread, around calls that may install signal handlers.
void weft_save_handlers(void);
void weft_restore_handlers(void);

// Returns NULL, or the loader's error.
const char *weft_fi_load(void);
uint32_t weft_fi_version(void);
const char *weft_fi_strerror(int code);
int weft_fi_getinfo(uint32_t version, const char *node, const struct fi_info *hints, struct fi_info **found);
struct fi_info *weft_fi_dupinfo(const struct fi_info *info);
void weft_fi_freeinfo(struct fi_info *info);
int weft_fi_fabric(struct fi_info *info, struct fid_fabric **fabric);

struct weft_cm_event {
	uint32_t kind;
	int error;
	uint64_t context;
	struct fi_info *request;
	size_t length;
	uint8_t data[WEFT_CONNECTION_DATA];
};

struct weft_cq_error {
	uint64_t context, flags;
	int error;
	char text[256]; // the provider's own account, if it has one
};

int weft_fi_eq_read(struct fid_eq *eq, struct weft_cm_event *event);
int weft_fi_cq_readerr(struct fid_cq *cq, struct weft_cq_error *error);

static inline void *weft_context(uint64_t context) { return (void *)(uintptr_t)context; }

static inline int weft_fi_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, uint64_t context) {
	return fi_endpoint(domain, info, ep, weft_context(context));
}

static inline ssize_t weft_fi_recv(struct fid_ep *ep, void *buffer, size_t length, uint64_t context) {
	return fi_recv(ep, buffer, length, NULL, FI_ADDR_UNSPEC, weft_context(context));
}

static inline ssize_t weft_fi_senddata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data, uint64_t context) {
	return fi_senddata(ep, buffer, length, NULL, data, FI_ADDR_UNSPEC, weft_context(context));
}

static inline ssize_t weft_fi_writedata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
					uint64_t address, uint64_t key, uint64_t context) {
	return fi_writedata(ep, buffer, length, NULL, data, FI_ADDR_UNSPEC, address, key, weft_context(context));
}

#endif
