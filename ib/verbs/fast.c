// What both ends of a fast path share: its life, NCCL's calls, and its completions.
#include "fast.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <time.h>

#define LOAD(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)

// A sender with so many writes in flight keeps its NIC busy until the next poll, so later ones share a doorbell.
enum { KEEPS_BUSY = 2 };

void weft_fast_halt(struct weft_fast *f) { STORE(&f->running, false); }

static bool is_running(const struct weft_fast *f) { return f->running && !f->queue->peeks_ended; }

static void check(struct weft_fast *f, int result) {
	if (result >= 0) return;
	f->error = result;
	weft_fast_halt(f);
}

int64_t weft_fast_now(const struct weft_fast *f) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec - f->clock_offset;
}

void weft_fast_submit(struct weft_fast *f, struct ibv_send_wr *chain, int count) {
	for (int i = 1; i < count; i++) chain[i - 1].next = &chain[i];
	STORE(&f->outstanding, f->outstanding + count);
	f->queue->fast_room -= count;
	check(f, weft_ibv_post_chain(f->qp, chain));
}

static void post_now(struct weft_fast *f) {
	if (f->sends) weft_fast_write(f);
	else weft_fast_grant(f);
}

static void post_later(struct weft_fast *f) {
	if (f->due) return;
	f->due = true;
	f->next_due = f->queue->due;
	f->queue->due = f;
}

void weft_fast_post_due(struct weft_queue *queue) {
	for (struct weft_fast *f; (f = queue->due);) {
		queue->due = f->next_due;
		f->due = false;
		if (is_running(f)) post_now(f);
	}
}

static int find_buffer(const struct weft_fast *f, uint64_t name, uint64_t data, uint64_t size) {
	for (int i = 0; i < f->buffer_count; i++) {
		const struct weft_fast_buffer *b = &f->buffers[i];
		if (b->name == name && data - b->address <= b->size && size <= b->size - (data - b->address)) return i;
	}
	return size == 0 ? WEFT_FAST_BUFFERS : -1;
}

static bool go_has_work(const struct weft_fast *f) { return f->queue->kept_count || LOAD(&f->queue->go_has_work) || LOAD(f->scheduled); }

// The lane's thread keeps away while callers leave it nothing to do.
static void note_call(struct weft_fast *f) {
	if (!LOAD(f->polled) && !go_has_work(f)) STORE(f->polled, 1);
}

static int post_locked(struct weft_fast *f, uint64_t data, uint64_t size, int tag, uint64_t name) {
	struct weft_fast_state *s = &f->state;
	struct weft_fast_message *m = weft_fast_message(f, s->taken);
	int buffer = find_buffer(f, name, data, size);
	if (buffer < 0 || tag != s->tag || m->open || size > (f->sends ? WEFT_MAX_PIECE : WEFT_MAX_TRANSFER)) return 0;
	if (f->sends && s->taken - s->acked >= WEFT_FAST_UNACKED) return 0;
	*m = (struct weft_fast_message){data - f->buffers[buffer].address, s->taken, size, buffer, true};
	s->sizes[s->taken % WEFT_FAST_UNACKED] = size;
	int request = s->taken++ % WEFT_FAST_DEPTH + 1;

	note_call(f);
	if (f->sends && s->posted == s->granted) weft_queue_fill(f->queue); // its grant may wait there
	else if (LOAD(f->asleep) || (f->sends && s->posted - s->done < KEEPS_BUSY)) post_now(f);
	else post_later(f);
	return request;
}

static int post(struct weft_fast *f, bool sends, uint64_t data, uint64_t size, int tag, uint64_t name) {
	if (!LOAD(&f->running) || sends != f->sends) return 0;
	weft_queue_lock(f->queue);
	int request = is_running(f) ? post_locked(f, data, size, tag, name) : 0;
	weft_queue_unlock(f->queue);
	return request;
}

static bool is_done(const struct weft_fast *f, const struct weft_fast_message *m) { return (int32_t)(m->seq - f->state.done) < 0; }

static enum weft_fast_answer test_locked(struct weft_fast *f, struct weft_fast_message *m, int *size) {
	struct weft_queue *queue = f->queue;
	if (!m->open) return WEFT_FAST_DECLINED;
	note_call(f);
	if (is_done(f, m)) weft_fast_post_due(queue);
	else weft_queue_fill(queue);
	if (!is_running(f)) return WEFT_FAST_DECLINED;
	if (!is_done(f, m)) return go_has_work(f) ? WEFT_FAST_POLL : WEFT_FAST_NOT_YET;
	m->open = false;
	if (size) *size = m->size;
	return WEFT_FAST_DONE;
}

static enum weft_fast_answer test(struct weft_fast *f, unsigned request, int *size) {
	if (!LOAD(&f->running) || request - 1 >= WEFT_FAST_DEPTH) return WEFT_FAST_DECLINED;
	weft_queue_lock(f->queue);
	enum weft_fast_answer answer = is_running(f) ? test_locked(f, &f->state.messages[request - 1], size) : WEFT_FAST_DECLINED;
	weft_queue_unlock(f->queue);
	return answer;
}

// take_own retires its requests, also after a stop. Go then finds in the length how many writes are confirmed,
// or zero for a completion that is unknown or came twice.
static bool take_own(struct weft_fast *f, struct ibv_wc *completion) {
	uint16_t retired = (completion->wr_id >> 32) - (f->entered - f->outstanding);
	completion->byte_len = 0;
	if (retired == 0 || retired > f->outstanding) return false;
	STORE(&f->outstanding, f->outstanding - retired);
	f->queue->fast_room += retired;
	if (!f->sends) return true;
	completion->byte_len = (uint32_t)completion->wr_id - f->confirmed;
	f->confirmed = completion->wr_id;
	if (is_running(f)) weft_fast_confirm(f);
	return is_running(f);
}

static bool take_slot(struct weft_fast *f, const struct ibv_wc *completion) {
	for (const struct weft_fast_part *part = f->parts; part < f->parts + f->part_count; part++) {
		if (completion->wr_id - part->slots.first_id >= part->count) continue;
		uint16_t slot = completion->wr_id - part->slots.first_id;
		const void *message = (void *)(part->slots.address + (uint64_t)slot * part->slots.size);
		bool taken = f->sends ? completion->opcode == IBV_WC_RECV && weft_fast_take_run(f, message, completion->byte_len)
		                      : completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM && weft_fast_take_piece(f, ntohl(completion->imm_data), completion->byte_len);
		if (taken) check(f, weft_ibv_post_slots(f->qp->srq, f->qp, part->slots, &slot, 1));
		return taken;
	}
	return false;
}

static struct weft_fast **bucket_of(struct weft_queue *queue, uint32_t pair) { return &queue->fast[pair % WEFT_FAST_BUCKETS]; }

bool weft_fast_take(struct weft_queue *queue, struct ibv_wc *completion) {
	struct weft_fast *f = *bucket_of(queue, completion->qp_num);
	while (f && f->pair != completion->qp_num) f = f->same_bucket;
	if (!f) return false;
	bool taken = completion->status == IBV_WC_SUCCESS &&
	             (completion->wr_id & WEFT_FAST_ID ? take_own(f, completion) : is_running(f) && take_slot(f, completion));
	// Later completions must not overtake one that is left to Go.
	if (!taken) weft_fast_halt(f);
	if (!is_running(f)) return taken;
	f->state.heard = true;
	if (f->state.posted != f->state.taken) post_later(f);
	return true;
}

struct weft_fast *weft_fast_new(struct weft_queue *queue, struct ibv_qp *qp, bool sends) {
	struct weft_fast *f = calloc(1, sizeof *f);
	if (!f) return NULL;
	f->post = post, f->test = test, f->queue = queue, f->qp = qp, f->pair = qp->qp_num, f->sends = sends;
	weft_queue_lock(queue);
	f->same_bucket = *bucket_of(queue, f->pair);
	*bucket_of(queue, f->pair) = f;
	weft_queue_unlock(queue);
	return f;
}

bool weft_fast_start(struct weft_fast *f, int64_t now) {
	f->clock_offset += weft_fast_now(f) - now;
	weft_queue_lock(f->queue);
	bool starts = f->queue->kept_count == 0; // or else some of those may be its pair's
	f->confirmed = f->state.done, f->timed = 0, f->error = 0;
	STORE(&f->running, starts);
	weft_queue_unlock(f->queue);
	return starts;
}

int weft_fast_stop(struct weft_fast *f) {
	weft_queue_lock(f->queue);
	f->state.was_running = f->running;
	weft_fast_halt(f);
	weft_queue_unlock(f->queue);
	return f->error;
}

void weft_fast_close(struct weft_fast *f) {
	struct weft_queue *queue = f->queue;
	weft_queue_lock(queue);
	weft_fast_halt(f);
	weft_fast_post_due(queue); // which takes it off that list
	struct weft_fast **link = bucket_of(queue, f->pair);
	while (*link != f) link = &(*link)->same_bucket;
	*link = f->same_bucket;
	queue->fast_room += f->outstanding;
	weft_queue_unlock(queue);
}
