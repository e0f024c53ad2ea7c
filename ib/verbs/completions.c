#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#include "fast.h"

static bool try_lock(struct weft_queue *queue) { return !__atomic_test_and_set(&queue->locked, __ATOMIC_ACQUIRE); }

// Its holder waits for nothing, but may have lost its core.
void weft_queue_lock(struct weft_queue *queue) {
	enum { SPINS = 1000 };
	for (int tries = 0; __atomic_load_n(&queue->locked, __ATOMIC_RELAXED) || !try_lock(queue); tries++)
		if (tries >= SPINS) sched_yield();
}

void weft_queue_unlock(struct weft_queue *queue) { __atomic_clear(&queue->locked, __ATOMIC_RELEASE); }

void weft_queue_fill(struct weft_queue *queue) {
	if (queue->due) weft_fast_post_due(queue);
	// Keeping nothing promises that the queue is empty.
	for (int count = WEFT_BATCH; count == WEFT_BATCH && queue->kept_count == 0;) {
		count = ibv_poll_cq(queue->cq, WEFT_BATCH, queue->kept);
		if (count < 0) queue->kept_count = count;
		for (int i = 0; i < count; i++)
			if (!weft_fast_take(queue, &queue->kept[i])) queue->kept[queue->kept_count++] = queue->kept[i];
	}
	if (queue->due) weft_fast_post_due(queue);
}

static bool has_work(struct weft_queue *queue) {
	if (__atomic_load_n(&queue->go_has_work, __ATOMIC_RELAXED)) return true;
	if (!try_lock(queue)) return false; // another thread is at it
	if (!queue->peeks_ended) weft_queue_fill(queue);
	bool found = queue->peeks_ended || queue->kept_count != 0;
	weft_queue_unlock(queue);
	return found;
}

struct weft_queue *weft_queue_new(struct ibv_cq *cq) {
	struct weft_queue *queue = malloc(sizeof *queue);
	if (queue) *queue = (struct weft_queue){.has_work = has_work, .cq = cq};
	return queue;
}

int weft_queue_poll(weft_queue_address address, struct weft_completion completions[WEFT_BATCH]) {
	struct weft_queue *queue = (struct weft_queue *)address;
	weft_queue_lock(queue);
	weft_queue_fill(queue);
	int count = queue->kept_count;
	for (int i = 0; i < count; i++) {
		const struct ibv_wc *raw = &queue->kept[i];
		completions[i] = (struct weft_completion){
			raw->wr_id, raw->status, raw->vendor_err, raw->qp_num, raw->byte_len, ntohl(raw->imm_data),
			raw->opcode == IBV_WC_RECV_RDMA_WITH_IMM,
		};
	}
	queue->kept_count = 0;
	weft_queue_unlock(queue);
	return count < 0 ? -EIO : count;
}

void weft_queue_end_peeks(struct weft_queue *queue) {
	weft_queue_lock(queue);
	queue->peeks_ended = true;
	weft_queue_unlock(queue);
}
