// Posting, and shared receive queues.
#include "library.h"

#include <string.h>

static void copy_parts(struct parts *to, const struct ibv_sge *from, int count) {
	to->count = count;
	for (int i = 0; i < count; i++) to->of[i] = from[i];
}

static void count_request(struct nic *n, const struct pair *p, const struct request *r) {
	struct counters *c = &n->counters;
	c->requests++;
	c->sends += r->opcode == IBV_WR_SEND || r->opcode == IBV_WR_SEND_WITH_IMM;
	c->writes += r->opcode == IBV_WR_RDMA_WRITE;
	c->writes_with_immediate += r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	c->reads += r->opcode == IBV_WR_RDMA_READ;
	c->inlined += !!(r->flags & IBV_SEND_INLINE);
	n->history[n->recorded++ % HISTORY] = (struct record){r->id, p->number, r->opcode, r->flags, r->length};
}

static int add_request(struct nic *n, struct pair *p, const struct ibv_send_wr *wr) {
	const struct ibv_qp_cap *cap = &p->attributes.cap;
	if (p->attributes.qp_state < IBV_QPS_RTS || wr->opcode > IBV_WR_RDMA_READ) return EINVAL;
	if (p->posted - p->retired == cap->max_send_wr) return ENOMEM;
	if ((uint32_t)wr->num_sge > cap->max_send_sge) return n->limits.size_errno;
	struct request *r = pair_request(p, p->posted);
	r->id = wr->wr_id, r->opcode = wr->opcode, r->flags = wr->send_flags, r->immediate = wr->imm_data;
	r->remote_address = wr->wr.rdma.remote_addr, r->remote_key = wr->wr.rdma.rkey;
	r->length = 0, r->landing = NOTHING_LANDED;
	if (r->opcode == IBV_WR_RDMA_READ) r->flags &= ~IBV_SEND_INLINE;
	copy_parts(&r->parts, wr->sg_list, wr->num_sge);
	for (const struct ibv_sge *part = wr->sg_list; part < wr->sg_list + wr->num_sge; r->length += part++->length) {
		if (!(r->flags & IBV_SEND_INLINE)) continue;
		if ((uint64_t)r->length + part->length > cap->max_inline_data) return n->limits.size_errno;
		memcpy(r->inlined + r->length, (void *)part->addr, part->length); // by the CPU, so GPU memory faults
	}
	p->posted++;
	count_request(n, p, r);
	return 0;
}

// The requests before a refused one are posted.
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused) {
	struct nic *n = nic_of(qp->context);
	struct pair *p = pair_handle(qp)->shared;
	atomic_bool *part = fabric->splits_locks && p->destination ? &p->destination->nic->inbound : NULL;
	lock_part(part);
	uint32_t first = p->posted;
	int error = 0;
	while (wr && !(error = add_request(n, p, wr))) wr = wr->next;
	if (error) *refused = wr;
	n->counters.doorbells += p->posted != first;
	bool has_work = p->posted != first && pair_ring(p, first);
	unlock_part(part);
	if (has_work) {
		LOCKED;
		pair_keep_busy(p);
		fabric_wake_at(fabric, 0);
	}
	return error;
}

static int add_receives(struct nic *n, struct receives *q, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused) {
	n->counters.receive_doorbells++;
	for (; wr; wr = wr->next) {
		if ((uint32_t)wr->num_sge > q->max_parts) return *refused = wr, EINVAL;
		if (q->posted - q->retired == q->size) return *refused = wr, ENOMEM;
		struct receive *r = &q->ring[q->posted & q->mask];
		r->id = wr->wr_id;
		copy_parts(&r->parts, wr->sg_list, wr->num_sge);
		atomic_store_explicit(&q->posted, q->posted + 1, memory_order_release);
		n->counters.receives++;
	}
	return 0;
}

// Posting takes only the queue's own lock, as its count tells the other end.
static int add_receives_apart(struct nic *n, struct receives *q, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused) {
	spin_lock(&q->posting);
	int error = add_receives(n, q, wr, refused);
	spin_unlock(&q->posting);
	return error;
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused) {
	struct pair *p = pair_handle(qp)->shared;
	if (fabric->splits_locks && !qp->srq && p->attributes.qp_state == IBV_QPS_RTS) return add_receives_apart(nic_of(qp->context), p->receives, wr, refused);
	LOCKED;
	if (qp->srq || p->attributes.qp_state == IBV_QPS_RESET) return *refused = wr, EINVAL;
	int error = add_receives(nic_of(qp->context), p->receives, wr, refused);
	if (p->attributes.qp_state == IBV_QPS_ERR) pair_fail(p);
	return error;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused) {
	if (fabric->splits_locks) return add_receives_apart(nic_of(srq->context), receives_handle(srq)->shared, wr, refused);
	LOCKED;
	return add_receives(nic_of(srq->context), receives_handle(srq)->shared, wr, refused);
}

struct receives new_receives(const struct nic *n, uint32_t size, uint32_t max_parts) {
	uint32_t room = power_of_two(size);
	return (struct receives){
		.size = n->limits.rounds_up && size ? room : size, .mask = room - 1, .max_parts = max_parts,
		.ring = fabric_alloc(fabric, room * sizeof(struct receive)),
	};
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted) {
	const struct nic *n = nic_of(pd->context);
	if (!n->limits.max_shared_receives) return fail_with(EOPNOTSUPP);
	if (!wanted->attr.max_wr || wanted->attr.max_wr > n->limits.max_shared_receives || wanted->attr.max_sge > MAX_PARTS) return fail_with(EINVAL);
	int error = run_command(pd->context, MAKE_SHARED_RECEIVES);
	if (error) return fail_with(error);
	LOCKED;
	struct receives_handle *h = calloc(1, sizeof *h);
	h->verbs = (struct ibv_srq){.context = pd->context, .srq_context = wanted->srq_context, .pd = pd};
	h->shared = fabric_alloc(fabric, sizeof *h->shared);
	*h->shared = new_receives(n, wanted->attr.max_wr, wanted->attr.max_sge);
	wanted->attr.max_wr = h->shared->size;
	domain_handle(pd)->users++;
	return &h->verbs;
}

int ibv_destroy_srq(struct ibv_srq *srq) {
	struct receives_handle *h = receives_handle(srq);
	int error = run_destroy(srq->context, DESTROY_OTHER);
	if (error) return error;
	if (h->users) return EBUSY;
	LOCKED;
	fabric_free(fabric, h->shared->ring, (h->shared->mask + 1) * sizeof(struct receive));
	fabric_free(fabric, h->shared, sizeof *h->shared);
	domain_handle(srq->pd)->users--;
	free(h);
	return 0;
}
