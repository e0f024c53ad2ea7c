// A queue pair's life.
#include "efa.h"

// Like the device, it gives out again the numbers of pairs that have ended. Only the qkey then tells them apart.
static uint32_t claim_number(void) {
	for (uint32_t number = 0; number < MAX_PAIRS; number++) {
		_Atomic pid_t *owner = &fabric->pairs[number].owner;
		pid_t last = *owner;
		if (is_alive(last)) continue;
		if (atomic_compare_exchange_strong(owner, &last, getpid())) return number;
	}
	die("the fabric has too many queue pairs");
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct efadv_qp_init_attr *efa, uint32_t size) {
	struct pair *pair = calloc(1, sizeof *pair);
	uint32_t number = claim_number();
	pair->verbs.qp_base = (struct ibv_qp){.context = context, .qp_context = attr->qp_context, .pd = attr->pd, .send_cq = attr->send_cq,
					      .recv_cq = attr->recv_cq, .qp_num = number, .qp_type = IBV_QPT_DRIVER};
	set_post_calls(&pair->verbs);
	pair->entry = &fabric->pairs[number];
	pair->entry->qkey = 0;
	pair->entry->place = place_of(context);
	pair->takes_unsolicited_writes = efa->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV;
	pair->last_link = &pair->posted;
	pair->queue = (struct queue *)attr->send_cq;
	if (attr->recv_cq != attr->send_cq || pair->queue->pair) die("a queue pair must have one completion queue to itself");
	pair->queue->pair = pair;
	port_at(pair->entry->place)->pairs_open++;
	return &pair->verbs.qp_base;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *verbs) { return (struct ibv_qp_ex *)verbs; }

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask) {
	if (mask & IBV_QP_QKEY) ((struct pair *)verbs)->entry->qkey = attr->qkey;
	return 0;
}

int ibv_query_qp_data_in_order(struct ibv_qp *verbs, enum ibv_wr_opcode opcode, uint32_t flags) {
	return fabric->model.keeps_lines ? IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES : 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
	struct pair *pair = (struct pair *)verbs;
	pair->entry->qkey = 0;
	end_copies(0, verbs->qp_num);
	port_at(pair->entry->place)->pairs_open--;
	pair->entry->owner = 0;

	pthread_mutex_lock(&pair->queue->lock);
	pair->queue->pair = NULL;
	pair->queue->count = 0;
	pthread_mutex_unlock(&pair->queue->lock);
	for (struct request *next; pair->posted; pair->posted = next) {
		next = pair->posted->next;
		free(pair->posted);
	}
	free(pair);
	return 0;
}
