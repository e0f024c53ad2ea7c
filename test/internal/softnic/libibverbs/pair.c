// Making and destroying queue pairs, and their options.
#include "library.h"

static void count_use(struct ibv_qp *qp, int change) {
	domain_handle(qp->pd)->users += change;
	queue_handle(qp->send_cq)->users += change;
	queue_handle(qp->recv_cq)->users += change;
	if (qp->srq) receives_handle(qp->srq)->users += change;
}

static bool fits(const struct limits *limits, const struct ibv_qp_init_attr *wanted) {
	const struct ibv_qp_cap *cap = &wanted->cap;
	return wanted->qp_type == IBV_QPT_RC && wanted->send_cq && wanted->recv_cq && cap->max_send_wr <= limits->max_requests &&
	       cap->max_recv_wr <= limits->max_requests && cap->max_send_sge <= MAX_PARTS && cap->max_recv_sge <= MAX_PARTS;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted) {
	struct nic *n = nic_of(pd->context);
	struct ibv_qp_cap *cap = &wanted->cap;
	if (!fits(&n->limits, wanted)) return fail_with(EINVAL);
	if (cap->max_inline_data > n->limits.max_inline) return fail_with(n->limits.inline_errno ?: errno);
	int error = run_command(pd->context, MAKE_PAIR);
	if (error) return fail_with(error);

	LOCKED;
	// The lowest free number, so that one is soon used again.
	int index = 0;
	while (index < fabric->pair_count && fabric->pairs[index]) index++;
	if (index == MAX_PAIRS) return fail_with(ENOMEM);
	fabric->pair_count += index == fabric->pair_count;
	uint32_t room = power_of_two(cap->max_send_wr), slot_bytes = (sizeof(struct request) + cap->max_inline_data + 7) / 8 * 8;
	if (n->limits.rounds_up && cap->max_send_wr) cap->max_send_wr = room;

	struct pair_handle *h = calloc(1, sizeof *h);
	struct pair *p = h->shared = fabric_alloc(fabric, sizeof *p);
	*p = (struct pair){
		.object = {++fabric->serial, context_of(pd->context), h}, .number = FIRST_PAIR_NUMBER + index, .domain = pd,
		.send_queue = queue_handle(wanted->send_cq)->shared, .receive_queue = queue_handle(wanted->recv_cq)->shared,
		.receives = wanted->srq ? receives_handle(wanted->srq)->shared : &p->own_receives,
		.signals_all = wanted->sq_sig_all, .ece_options = n->knobs.ece_options,
		.mask = room - 1, .slot_bytes = slot_bytes, .ring = fabric_alloc(fabric, (size_t)room * slot_bytes),
	};
	if (!wanted->srq) p->own_receives = new_receives(n, cap->max_recv_wr, cap->max_recv_sge);
	cap->max_recv_wr = p->own_receives.size;
	p->attributes.cap = *cap;
	h->verbs = (struct ibv_qp){
		.context = pd->context, .qp_context = wanted->qp_context, .pd = pd, .send_cq = wanted->send_cq, .recv_cq = wanted->recv_cq,
		.srq = wanted->srq, .qp_num = p->number, .qp_type = IBV_QPT_RC,
	};
	count_use(&h->verbs, 1);
	fabric->pairs[index] = p;
	n->counters.pairs_made++;
	return &h->verbs;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
	int error = run_destroy(qp->context, DESTROY_PAIR);
	if (error) return error;
	{
		LOCKED;
		pair_destroy(pair_handle(qp)->shared);
		nic_of(qp->context)->counters.pairs_destroyed++;
	}
	await_acknowledgements(&pair_handle(qp)->unacknowledged);
	count_use(qp, -1);
	free(qp);
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask, struct ibv_qp_init_attr *made) {
	if (context_of(qp->context)->dead) return EIO;
	LOCKED;
	const struct pair *p = pair_handle(qp)->shared;
	*attributes = p->attributes;
	*made = (struct ibv_qp_init_attr){qp->qp_context, qp->send_cq, qp->recv_cq, qp->srq, attributes->cap, IBV_QPT_RC, p->signals_all};
	return 0;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece) {
	const struct nic *n = nic_of(qp->context);
	if (!n->limits.has_ece) return errno = EOPNOTSUPP;
	*ece = (struct ibv_ece){.vendor_id = n->vendor, .options = pair_handle(qp)->shared->ece_options};
	return 0;
}

// A pair keeps the options that its NIC has too.
int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece) {
	struct nic *n = nic_of(qp->context);
	int error = !n->limits.has_ece ? EOPNOTSUPP : ece->vendor_id != n->vendor ? EINVAL : refusal(n, SET_ECE);
	if (error) return errno = error;
	pair_handle(qp)->shared->ece_options = ece->options & n->knobs.ece_options;
	return 0;
}
