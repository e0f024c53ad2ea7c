// What Go cannot do itself: look symbols up, call inline functions, and batch.
// Functions that return int return zero or a count, or a negative errno.
#ifndef WEFT_BINDING_H
#define WEFT_BINDING_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

// These are part of the library's ABI, and absent from old headers.
enum { WEFT_ACCESS_RELAXED_ORDERING = 1 << 20 };
struct weft_ece {
	uint32_t vendor, options, mask;
};

enum { WEFT_BATCH = 32, WEFT_FAST_BUCKETS = 64 };

// cgo checks each pointer to a struct that holds pointers, which costs as much as the call. So the calls of the data path take these.
typedef uintptr_t weft_queue_address, weft_pair_address;

struct weft_port {
	uint16_t lid;
	uint8_t state, mtu;
	bool needs_grh;
};

struct weft_event {
	int type, port;
	uint32_t pair, owner;
};

struct weft_request {
	uint64_t id, address, remote_address;
	uint32_t length, key, remote_key, immediate, opcode, flags;
};

struct weft_completion {
	uint64_t id;
	uint32_t status, vendor_error, pair, length, immediate;
	bool is_write;
};

// A completion queue that any thread may peek into (sys.Peek). The library can only
// take completions out, so a peek keeps them for the next poll.
struct weft_queue {
	bool (*has_work)(struct weft_queue *self);
	uint32_t go_has_work;
	bool locked;
	// Guarded by locked.
	bool peeks_ended;
	struct ibv_cq *cq;
	int kept_count; // negative after an error
	// Its fast paths may claim so many entries, of which some are left.
	int fast_entries, fast_room;
	struct weft_fast *due; // a list of those with something to post
	struct ibv_wc kept[WEFT_BATCH];
	struct weft_fast *fast[WEFT_FAST_BUCKETS]; // lists, by the number of their pair
};

// Slot n lies at address + n * size, and is posted under the ID first_id + n.
struct weft_slots {
	uint64_t first_id, address;
	uint32_t size, key;
};

const char *weft_ibv_load(void);
bool weft_ibv_has_relaxed_ordering(void);

struct ibv_device **weft_ibv_get_device_list(int *count);
void weft_ibv_free_device_list(struct ibv_device **list);
struct ibv_context *weft_ibv_open_device(struct ibv_device *device);
int weft_ibv_close_device(struct ibv_context *context);
int weft_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes);
int weft_ibv_query_port(struct ibv_context *context, uint8_t number, struct weft_port *port);
int weft_ibv_next_event(struct ibv_context *context, struct weft_event *event);

struct ibv_pd *weft_ibv_alloc_pd(struct ibv_context *context);
int weft_ibv_dealloc_pd(struct ibv_pd *pd);
struct ibv_mr *weft_ibv_reg_mr(struct ibv_pd *pd, uint64_t address, size_t length, int access);
struct ibv_mr *weft_ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t address, int fd, int access);
int weft_ibv_dereg_mr(struct ibv_mr *mr);

struct ibv_comp_channel *weft_ibv_create_comp_channel(struct ibv_context *context);
int weft_ibv_destroy_comp_channel(struct ibv_comp_channel *channel);
struct ibv_cq *weft_ibv_create_cq(struct ibv_comp_channel *channel, int entries);
int weft_ibv_destroy_cq(struct ibv_cq *cq);
int weft_ibv_arm(struct ibv_cq *cq);
struct weft_queue *weft_queue_new(struct ibv_cq *cq);
int weft_queue_poll(weft_queue_address address, struct weft_completion completions[WEFT_BATCH]);
void weft_queue_end_peeks(struct weft_queue *queue);
void weft_queue_lock(struct weft_queue *queue);
void weft_queue_unlock(struct weft_queue *queue);
// weft_queue_fill lets the fast paths post and take their completions, and keeps the others. It wants the lock.
void weft_queue_fill(struct weft_queue *queue);

struct ibv_srq *weft_ibv_create_srq(struct ibv_pd *pd, uint32_t depth);
int weft_ibv_destroy_srq(struct ibv_srq *srq);
int weft_ibv_post_slots(struct ibv_srq *srq, struct ibv_qp *qp, struct weft_slots slots, const uint16_t *numbers, int count);

struct ibv_qp *weft_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes, uint32_t owner);
int weft_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask);
int weft_ibv_destroy_qp(struct ibv_qp *qp);
int weft_ibv_query_ece(struct ibv_qp *qp, struct weft_ece *ece);
int weft_ibv_set_ece(struct ibv_qp *qp, struct weft_ece *ece);
int weft_ibv_post(weft_pair_address qp, const struct weft_request *requests, int count);
int weft_ibv_post_chain(struct ibv_qp *qp, struct ibv_send_wr *chain);

#endif
