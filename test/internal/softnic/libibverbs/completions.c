// Completion queues.
#include "library.h"

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *owner, struct ibv_comp_channel *channel, int vector) {
	struct nic *n = nic_of(context);
	if (entries < 1 || entries > n->limits.max_completions || vector >= context->num_comp_vectors) return fail_with(EINVAL);
	int error = run_command(context, MAKE_QUEUE);
	if (error) return fail_with(error);
	LOCKED;
	uint32_t room = power_of_two(entries + 1), size = n->limits.rounds_up ? room - 1 : (uint32_t)entries;
	struct context *c = context_of(context);
	struct queue_handle *h = calloc(1, sizeof *h);
	h->verbs = (struct ibv_cq){.context = context, .channel = channel, .cq_context = owner, .cqe = size};
	h->shared = fabric_alloc(fabric, sizeof *h->shared);
	*h->shared = (struct queue){
		.object = {++fabric->serial, c, h}, .next = c->queues, .channel = channel ? channel->fd : -1,
		.size = size, .mask = room - 1, .ring = fabric_alloc(fabric, room * sizeof(struct completion)),
	};
	c->queues = h->shared;
	if (channel) channel->refcnt++;
	n->counters.queues_made++;
	return &h->verbs;
}

static void remove_queue(struct ibv_cq *cq) {
	LOCKED;
	struct queue *q = queue_handle(cq)->shared, **link = &context_of(cq->context)->queues;
	while (*link != q) link = &(*link)->next;
	*link = q->next;
	fabric_free(fabric, q->ring, (q->mask + 1) * sizeof *q->ring);
	fabric_free(fabric, q, sizeof *q);
	if (cq->channel) cq->channel->refcnt--;
	nic_of(cq->context)->counters.queues_destroyed++;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
	int error = run_destroy(cq->context, DESTROY_OTHER);
	if (error) return error;
	if (queue_handle(cq)->users) return EBUSY;
	remove_queue(cq);
	await_acknowledgements(&queue_handle(cq)->unacknowledged);
	free(cq);
	return 0;
}

// The NICs have no processor of their own. They borrow that of whoever polls.
void lend_processor(void) {
	int64_t due = atomic_load_explicit(&fabric->due, memory_order_relaxed);
	if (due == NEVER || clock_now() < due || !fabric_try_lock(fabric)) return;
	fabric_run(fabric);
	fabric_unlock(fabric);
}

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions) {
	struct queue *q = queue_handle(cq)->shared;
	lend_processor();
	if (q->broken) return -1;
	if (q->polled == q->written) return 0;
	atomic_bool *part = fabric->splits_locks ? &q->locked : NULL;
	lock_part(part);
	int count = 0;
	uint32_t next = q->polled;
	for (; count < room && next != q->written; next++) {
		const struct completion *c = &q->ring[next & q->mask];
		completions[count++] = c->wc;
		queue_retire(c);
	}
	atomic_store_explicit(&q->polled, next, memory_order_relaxed);
	if (part) nic_of(cq->context)->counters.completions += count;
	unlock_part(part);
	return count;
}

// Completions that are in the queue already cause no event.
int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
	LOCKED;
	struct queue *q = queue_handle(cq)->shared;
	q->solicited_only = solicited_only && (!q->armed || q->solicited_only);
	q->armed = cq->channel != NULL;
	nic_of(cq->context)->counters.arms++;
	return 0;
}
