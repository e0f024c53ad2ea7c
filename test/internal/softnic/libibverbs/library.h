// The calls of libibverbs, over the NICs of fabric.h. Each handle starts with the struct that the caller sees.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>

#include "../fabric.h"

// verbs.h hides these functions behind macros.
#undef ibv_query_port
#undef ibv_reg_mr

struct device_handle {
	struct ibv_device verbs;
	struct nic *nic;
};

struct context_handle {
	struct ibv_context verbs;
	struct context *shared;
};

struct domain_handle {
	struct ibv_pd verbs;
	atomic_int users;
};

struct queue_handle {
	struct ibv_cq verbs;
	struct queue *shared;
	atomic_int users, unacknowledged;
};

struct receives_handle {
	struct ibv_srq verbs;
	struct receives *shared;
	atomic_int users;
};

struct pair_handle {
	struct ibv_qp verbs;
	struct pair *shared;
	atomic_int unacknowledged;
};

static inline struct context *context_of(struct ibv_context *c) { return ((struct context_handle *)c)->shared; }
static inline struct nic *nic_of(struct ibv_context *c) { return ((struct device_handle *)c->device)->nic; }
static inline struct domain_handle *domain_handle(struct ibv_pd *pd) { return (struct domain_handle *)pd; }
static inline struct queue_handle *queue_handle(struct ibv_cq *cq) { return (struct queue_handle *)cq; }
static inline struct receives_handle *receives_handle(struct ibv_srq *srq) { return (struct receives_handle *)srq; }
static inline struct pair_handle *pair_handle(struct ibv_qp *qp) { return (struct pair_handle *)qp; }

static inline void *fail_with(int error) {
	errno = error;
	return NULL;
}

static inline uint32_t power_of_two(uint32_t least) { return least <= 1 ? 1 : 1u << (32 - __builtin_clz(least - 1)); }

// LOCKED holds the fabric's lock to the end of the block.
#define LOCKED __attribute__((cleanup(unlock_at_end))) struct fabric *locked = (fabric_lock(fabric), fabric)
static inline void unlock_at_end(struct fabric **f) { fabric_unlock(*f); }

// host.c
extern struct fabric *fabric;
extern int own_host;

// lock_part takes one of the split locks, or the fabric's if given none.
static inline void lock_part(atomic_bool *part) { part ? spin_lock(part) : fabric_lock(fabric); }
static inline void unlock_part(atomic_bool *part) { part ? spin_unlock(part) : fabric_unlock(fabric); }

// commands.c
void sleep_for(int64_t nanoseconds);
int refusal(struct nic *n, enum command command);
int run_command(struct ibv_context *context, enum command command);
int run_destroy(struct ibv_context *context, enum command command);

// events.c
int open_event_pipe(void);
void await_acknowledgements(atomic_int *unacknowledged);

// completions.c and post.c
void lend_processor(void);
int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
struct receives new_receives(const struct nic *n, uint32_t size, uint32_t max_parts);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first, struct ibv_recv_wr **refused);
