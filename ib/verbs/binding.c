#define _GNU_SOURCE
#include "binding.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>

static struct {
	int (*fork_init)(void);
	struct ibv_device **(*get_device_list)(int *);
	void (*free_device_list)(struct ibv_device **);
	struct ibv_context *(*open_device)(struct ibv_device *);
	int (*close_device)(struct ibv_context *);
	int (*query_device)(struct ibv_context *, struct ibv_device_attr *);
	int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
	int (*get_async_event)(struct ibv_context *, struct ibv_async_event *);
	void (*ack_async_event)(struct ibv_async_event *);
	struct ibv_pd *(*alloc_pd)(struct ibv_context *);
	int (*dealloc_pd)(struct ibv_pd *);
	struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, int);
	int (*dereg_mr)(struct ibv_mr *);
	struct ibv_comp_channel *(*create_comp_channel)(struct ibv_context *);
	int (*destroy_comp_channel)(struct ibv_comp_channel *);
	struct ibv_cq *(*create_cq)(struct ibv_context *, int, void *, struct ibv_comp_channel *, int);
	int (*destroy_cq)(struct ibv_cq *);
	int (*get_cq_event)(struct ibv_comp_channel *, struct ibv_cq **, void **);
	void (*ack_cq_events)(struct ibv_cq *, unsigned);
	struct ibv_srq *(*create_srq)(struct ibv_pd *, struct ibv_srq_init_attr *);
	int (*destroy_srq)(struct ibv_srq *);
	struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
	int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
	int (*destroy_qp)(struct ibv_qp *);

	// Old releases lack these.
	struct ibv_mr *(*reg_mr_iova2)(struct ibv_pd *, void *, size_t, uint64_t, unsigned);
	struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int);
	int (*query_ece)(struct ibv_qp *, struct weft_ece *);
	int (*set_ece)(struct ibv_qp *, struct weft_ece *);
} library;

// Libraries that vendors' providers link may install handlers for these.
static const int taken_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
enum { TAKEN_SIGNALS = sizeof taken_signals / sizeof *taken_signals };

struct handlers {
	struct sigaction of[TAKEN_SIGNALS];
};

static struct handlers save_handlers(void) {
	struct handlers saved;
	for (int i = 0; i < TAKEN_SIGNALS; i++) sigaction(taken_signals[i], NULL, &saved.of[i]);
	return saved;
}

static void restore_handlers(const struct handlers *saved) {
	for (int i = 0; i < TAKEN_SIGNALS; i++) sigaction(taken_signals[i], &saved->of[i], NULL);
}

#define FIND_AT(name, version) (library.name = dlvsym(handle, "ibv_" #name, "IBVERBS_" version))
#define FIND(name) FIND_AT(name, "1.1")

const char *weft_ibv_load(void) {
	struct handlers saved = save_handlers();
	void *handle = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	restore_handlers(&saved);
	if (!(handle && FIND(fork_init) && FIND(get_device_list) && FIND(free_device_list) && FIND(open_device) &&
	      FIND(close_device) && FIND(query_device) && FIND(query_port) && FIND(get_async_event) &&
	      FIND(ack_async_event) && FIND(alloc_pd) && FIND(dealloc_pd) && FIND(reg_mr) && FIND(dereg_mr) &&
	      FIND_AT(create_comp_channel, "1.0") && FIND_AT(destroy_comp_channel, "1.0") && FIND(create_cq) &&
	      FIND(destroy_cq) && FIND(get_cq_event) && FIND(ack_cq_events) && FIND(create_srq) && FIND(destroy_srq) &&
	      FIND(create_qp) && FIND(modify_qp) && FIND(destroy_qp))) {
		const char *error = dlerror();
		return error ? error : "a function is missing";
	}
	FIND_AT(reg_mr_iova2, "1.8");
	FIND_AT(query_ece, "1.10");
	FIND_AT(set_ece, "1.10");
	FIND_AT(reg_dmabuf_mr, "1.12");
	dlerror();
	// Before Linux 5.12 a fork moves registered pages from under the NIC. This fails
	// if the process has registered memory already, and then it is too late.
	library.fork_init();
	return NULL;
}

bool weft_ibv_has_relaxed_ordering(void) { return library.reg_mr_iova2; }

// Providers return an errno, its negative, or -1 with errno set.
static int failure(int result) { return result == -1 ? -(errno ? errno : EIO) : -abs(result); }

struct ibv_device **weft_ibv_get_device_list(int *count) {
	struct handlers saved = save_handlers();
	struct ibv_device **list = library.get_device_list(count); // loads the providers
	restore_handlers(&saved);
	return list;
}

void weft_ibv_free_device_list(struct ibv_device **list) { library.free_device_list(list); }

struct ibv_context *weft_ibv_open_device(struct ibv_device *device) { return library.open_device(device); }

int weft_ibv_close_device(struct ibv_context *context) { return failure(library.close_device(context)); }

int weft_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
	return failure(library.query_device(context, attributes));
}

int weft_ibv_query_port(struct ibv_context *context, uint8_t number, struct weft_port *port) {
	enum { GRH_REQUIRED = 1 };
	struct ibv_port_attr attributes = {0};
	int result = failure(library.query_port(context, number, &attributes));
	// The flags follow the link layer. Old headers call that byte reserved.
	uint8_t flags = ((uint8_t *)&attributes)[offsetof(struct ibv_port_attr, link_layer) + 1];
	*port = (struct weft_port){attributes.lid, attributes.state, attributes.active_mtu, flags & GRH_REQUIRED};
	return result;
}

int weft_ibv_next_event(struct ibv_context *context, struct weft_event *event) {
	struct ibv_async_event raw;
	int result = failure(library.get_async_event(context, &raw));
	if (result) return result;
	*event = (struct weft_event){.type = raw.event_type};
	switch (raw.event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		event->pair = raw.element.qp->qp_num;
		event->owner = (uintptr_t)raw.element.qp->qp_context;
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		event->port = raw.element.port_num;
		break;
	default:
		break;
	}
	// Destroying an object waits for this.
	library.ack_async_event(&raw);
	return 0;
}

struct ibv_pd *weft_ibv_alloc_pd(struct ibv_context *context) { return library.alloc_pd(context); }

int weft_ibv_dealloc_pd(struct ibv_pd *pd) { return failure(library.dealloc_pd(pd)); }

struct ibv_mr *weft_ibv_reg_mr(struct ibv_pd *pd, uint64_t address, size_t length, int access) {
	// Only the newer call hides optional flags from a kernel that lacks them.
	if (access & WEFT_ACCESS_RELAXED_ORDERING) return library.reg_mr_iova2(pd, (void *)address, length, address, access);
	return library.reg_mr(pd, (void *)address, length, access);
}

struct ibv_mr *weft_ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t address, int fd, int access) {
	if (library.reg_dmabuf_mr) return library.reg_dmabuf_mr(pd, offset, length, address, fd, access);
	errno = EOPNOTSUPP;
	return NULL;
}

int weft_ibv_dereg_mr(struct ibv_mr *mr) { return failure(library.dereg_mr(mr)); }

struct ibv_comp_channel *weft_ibv_create_comp_channel(struct ibv_context *context) { return library.create_comp_channel(context); }

int weft_ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return failure(library.destroy_comp_channel(channel)); }

struct ibv_cq *weft_ibv_create_cq(struct ibv_comp_channel *channel, int entries) {
	return library.create_cq(channel->context, entries, NULL, channel, 0);
}

int weft_ibv_destroy_cq(struct ibv_cq *cq) { return failure(library.destroy_cq(cq)); }

int weft_ibv_arm(struct ibv_cq *cq) {
	struct ibv_cq *notified;
	void *unused;
	while (library.get_cq_event(cq->channel, &notified, &unused) == 0) library.ack_cq_events(notified, 1);
	return failure(ibv_req_notify_cq(cq, 0));
}

struct ibv_srq *weft_ibv_create_srq(struct ibv_pd *pd, uint32_t depth) {
	return library.create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = depth, .max_sge = 1}});
}

int weft_ibv_destroy_srq(struct ibv_srq *srq) { return failure(library.destroy_srq(srq)); }

int weft_ibv_post_slots(struct ibv_srq *srq, struct ibv_qp *qp, struct weft_slots slots, const uint16_t *numbers, int count) {
	struct ibv_recv_wr chain[WEFT_BATCH], *refused;
	struct ibv_sge parts[WEFT_BATCH];
	for (int i = 0; i < count; i++) {
		parts[i] = (struct ibv_sge){slots.address + (uint64_t)numbers[i] * slots.size, slots.size, slots.key};
		chain[i] = (struct ibv_recv_wr){slots.first_id + numbers[i], i + 1 < count ? &chain[i + 1] : NULL, &parts[i], 1};
	}
	return failure(srq ? ibv_post_srq_recv(srq, chain, &refused) : ibv_post_recv(qp, chain, &refused));
}

struct ibv_qp *weft_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes, uint32_t owner) {
	struct ibv_qp_init_attr owned = *attributes;
	owned.qp_context = (void *)(uintptr_t)owner;
	return library.create_qp(pd, &owned);
}

int weft_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
	return failure(library.modify_qp(qp, attributes, mask));
}

int weft_ibv_destroy_qp(struct ibv_qp *qp) { return failure(library.destroy_qp(qp)); }

int weft_ibv_query_ece(struct ibv_qp *qp, struct weft_ece *ece) {
	return library.query_ece ? failure(library.query_ece(qp, ece)) : -EOPNOTSUPP;
}

int weft_ibv_set_ece(struct ibv_qp *qp, struct weft_ece *ece) {
	return library.set_ece ? failure(library.set_ece(qp, ece)) : -EOPNOTSUPP;
}

int weft_ibv_post_chain(struct ibv_qp *qp, struct ibv_send_wr *chain) {
	struct ibv_send_wr *refused;
	return failure(ibv_post_send(qp, chain, &refused));
}

int weft_ibv_post(weft_pair_address qp, const struct weft_request *requests, int count) {
	struct ibv_send_wr chain[WEFT_BATCH];
	struct ibv_sge parts[WEFT_BATCH];
	for (int i = 0; i < count; i++) {
		const struct weft_request *r = &requests[i];
		parts[i] = (struct ibv_sge){r->address, r->length, r->key};
		chain[i] = (struct ibv_send_wr){
			.wr_id = r->id, .next = i + 1 < count ? &chain[i + 1] : NULL, .sg_list = &parts[i], .num_sge = r->length > 0,
			.opcode = r->opcode, .send_flags = r->flags, .imm_data = htonl(r->immediate),
			.wr.rdma = {r->remote_address, r->remote_key},
		};
	}
	return weft_ibv_post_chain((struct ibv_qp *)qp, chain);
}
