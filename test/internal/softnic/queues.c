// Completions, events, and what becomes of a pair's work when it fails.
#include "fabric.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

// notify writes to a pipe of any process. It fails only if that has died, or has left thousands of events unread.
static bool notify(int pid, int pipe, struct event event) {
	if (pid == own_pid) return write(pipe, &event, sizeof event) > 0;
	char path[48];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, pipe);
	int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0) return false;
	bool written = write(fd, &event, sizeof event) > 0;
	close(fd);
	return written;
}

void context_raise(struct context *c, enum ibv_event_type type, int port, struct object *object) {
	if (!c->dead) notify(c->pid, c->events, (struct event){type, port, object, object ? object->serial : 0});
}

// The pairs of a broken queue fail when they next have a completion for it.
void queue_break(struct queue *q) {
	if (!atomic_exchange(&q->broken, true)) context_raise(q->object.context, IBV_EVENT_CQ_ERR, 0, &q->object);
}

static void lock_queue(struct queue *q) {
	if (q->object.context->nic->fabric->splits_locks) spin_lock(&q->locked);
}

static void push(struct pair *p, struct queue *q, struct completion c, bool solicited) {
	struct context *context = q->object.context;
	struct counters *counters = &context->nic->counters;
	if (context->mute) return;
	if (q->written - q->polled == q->size) queue_break(q);
	if (q->broken) {
		if (p->attributes.qp_state == IBV_QPS_ERR) return;
		context_raise(context, IBV_EVENT_QP_FATAL, 0, &p->object);
		pair_fail(p);
		return;
	}
	c.wc.qp_num = p->number;
	if (c.wc.status != IBV_WC_SUCCESS) {
		// Only the ID, the statuses and the pair's number mean anything then.
		c.wc.opcode = c.wc.byte_len = c.wc.imm_data = c.wc.wc_flags = 0xa5a5a5a5;
		c.wc.vendor_err = 0x80 + c.wc.status;
		counters->failed_completions++;
	}
	lock_queue(q);
	q->ring[q->written & q->mask] = c;
	atomic_store_explicit(&q->written, q->written + 1, memory_order_release);
	bool interrupts = q->armed && (!q->solicited_only || solicited || c.wc.status != IBV_WC_SUCCESS);
	if (interrupts) q->armed = false;
	spin_unlock(&q->locked);
	if (!context->nic->fabric->splits_locks) counters->completions++; // or else its poller counts it
	if (interrupts) counters->interrupts += notify(context->pid, q->channel, (struct event){.object = q, .serial = q->object.serial});
}

static void complete(struct pair *p, struct queue *q, struct completion c, bool solicited) {
	push(p, q, c, solicited);
	bool is_write = c.wc.opcode == IBV_WC_RDMA_WRITE || c.wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
	if (is_write && p->object.context->nic->knobs.repeats_writes) push(p, q, (struct completion){c.wc}, solicited);
}

void queue_retire(const struct completion *c) {
	if (c->sender) c->sender->retired = c->retires;
	else if (c->receives) c->receives->retired++;
}

struct request *pair_request(struct pair *p, uint32_t number) { return (struct request *)(p->ring + (size_t)(number & p->mask) * p->slot_bytes); }

// pair_complete_send ends the oldest request.
void pair_complete_send(struct pair *p, enum ibv_wc_status status) {
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND, [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND, [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ};
	const struct request *r = pair_request(p, p->completed++);
	if (status == IBV_WC_SUCCESS && !p->signals_all && !(r->flags & IBV_SEND_SIGNALED)) return;
	struct ibv_wc wc = {.wr_id = r->id, .status = status, .opcode = opcodes[r->opcode], .byte_len = r->opcode == IBV_WR_RDMA_READ ? r->length : 0};
	complete(p, p->send_queue, (struct completion){wc, .sender = p, .retires = p->completed}, false);
}

// pair_complete_receive ends the oldest receive.
void pair_complete_receive(struct pair *p, struct ibv_wc wc, bool solicited) {
	wc.wr_id = p->receives->ring[p->receives->consumed++ & p->receives->mask].id;
	complete(p, p->receive_queue, (struct completion){wc, .receives = p->receives}, solicited);
}

// pair_fail puts a pair in the error state, if it is not there, and flushes its work. Shared receives stay posted.
void pair_fail(struct pair *p) {
	bool failed_before = p->attributes.qp_state == IBV_QPS_ERR;
	p->attributes.qp_state = IBV_QPS_ERR;
	while (p->completed != p->posted) pair_complete_send(p, IBV_WC_WR_FLUSH_ERR);
	p->delivered = p->posted;
	while (p->own_receives.consumed != p->own_receives.posted) pair_complete_receive(p, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR}, false);
	if (p->receives == &p->own_receives || failed_before) return;
	int64_t stop_time = p->object.context->nic->knobs.stop_time;
	if (!stop_time || p->receives->consumed == p->receives->posted) return pair_stop(p);
	p->held_receive = p->receives->ring[p->receives->consumed++ & p->receives->mask].id;
	p->stops_at = clock_now() + stop_time;
	pair_keep_busy(p);
}

// pair_stop ends the last work of a failed pair that has shared receives.
void pair_stop(struct pair *p) {
	struct ibv_wc flushed = {.wr_id = p->held_receive, .status = IBV_WC_WR_FLUSH_ERR};
	if (p->stops_at) push(p, p->receive_queue, (struct completion){flushed, .receives = p->receives}, false);
	p->stops_at = 0;
	context_raise(p->object.context, IBV_EVENT_QP_LAST_WQE_REACHED, 0, &p->object);
}

static void discard_completions(struct queue *q, uint32_t pair, bool sends_too) {
	lock_queue(q);
	uint32_t kept = q->polled;
	for (uint32_t i = q->polled; i != q->written; i++) {
		struct completion c = q->ring[i & q->mask];
		if (c.wc.qp_num == pair && (sends_too || !c.sender)) queue_retire(&c);
		else q->ring[kept++ & q->mask] = c;
	}
	q->written = kept;
	spin_unlock(&q->locked);
}

void pair_drop_receives(struct pair *p) { discard_completions(p->receive_queue, p->number, false); }

// pair_clear drops a pair's work and, as every provider does, its unpolled completions.
void pair_clear(struct pair *p) {
	discard_completions(p->send_queue, p->number, true);
	discard_completions(p->receive_queue, p->number, true);
	p->delivered = p->completed = p->retired = p->posted;
	p->own_receives.consumed = p->own_receives.retired = p->own_receives.posted;
	if (p->stops_at) p->receives->retired++;
	p->stops_at = p->timeout_at = p->not_before = p->retries = p->not_ready_retries = p->lost = 0;
	p->attributes.qp_state = IBV_QPS_RESET;
}

void pair_destroy(struct pair *p) {
	struct nic *n = p->object.context->nic;
	struct fabric *f = n->fabric;
	pair_clear(p);
	nic_release(n);
	for (struct pair **link = &f->busy; *link; link = &(*link)->next_busy) {
		if (*link != p) continue;
		*link = p->next_busy;
		break;
	}
	f->pairs[p->number - FIRST_PAIR_NUMBER] = NULL;
	if (p->own_receives.ring) fabric_free(f, p->own_receives.ring, (p->own_receives.mask + 1) * sizeof(struct receive));
	fabric_free(f, p->ring, (size_t)(p->mask + 1) * p->slot_bytes);
	fabric_free(f, p, sizeof *p);
}
