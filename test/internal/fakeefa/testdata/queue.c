// Completion queues.
#include "efa.h"

#include <stddef.h>

enum { CAPACITY = SEND_QUEUE + INBOX_SLOTS };

void complete(struct queue *queue, struct completion completion) {
	if (queue->count == CAPACITY) die("a completion queue overflowed");
	queue->entries[(queue->first + queue->count++) % CAPACITY] = completion;
}

static enum ibv_wc_status verbs_status(enum status status) {
	switch (status) {
	case OK: return IBV_WC_SUCCESS;
	case INVALID_LKEY: return IBV_WC_LOC_PROT_ERR;
	case BAD_ADDRESS: return IBV_WC_REM_ACCESS_ERR;
	case BAD_DESTINATION: return IBV_WC_REM_INV_RD_REQ_ERR;
	case RECEIVER_NOT_READY: return IBV_WC_RNR_RETRY_EXC_ERR;
	default: return IBV_WC_RESP_TIMEOUT_ERR;
	}
}

static int poll_queue(struct ibv_cq_ex *verbs, bool makes_progress) {
	struct queue *queue = (struct queue *)verbs;
	pthread_mutex_lock(&queue->lock);
	if (makes_progress && queue->pair && queue->count == 0) {
		transmit(queue->pair);
		receive_packets(queue->pair);
	}
	bool found = queue->count > 0;
	if (found) {
		queue->current = queue->entries[queue->first];
		queue->first = (queue->first + 1) % CAPACITY;
		queue->count--;
		verbs->wr_id = queue->current.id;
		verbs->status = verbs_status(queue->current.status);
	}
	pthread_mutex_unlock(&queue->lock);
	return found ? 0 : ENOENT;
}

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *attr) { return poll_queue(verbs, true); }
static int next_poll(struct ibv_cq_ex *verbs) { return poll_queue(verbs, false); }
static void end_poll(struct ibv_cq_ex *verbs) {}

static const struct completion *current(struct ibv_cq_ex *verbs) { return &((struct queue *)verbs)->current; }
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *verbs) { return current(verbs)->opcode; }
static uint32_t read_status(struct ibv_cq_ex *verbs) { return current(verbs)->status; }
static uint32_t read_length(struct ibv_cq_ex *verbs) { return current(verbs)->length; }
static uint32_t read_immediate(struct ibv_cq_ex *verbs) { return current(verbs)->immediate; }
static uint32_t read_source_pair(struct ibv_cq_ex *verbs) { return current(verbs)->source_pair; }
static uint32_t read_source(struct ibv_cq_ex *verbs) { return address_number(current(verbs)->source); }
static unsigned read_flags(struct ibv_cq_ex *verbs) { return current(verbs)->has_immediate ? IBV_WC_WITH_IMM : 0; }
static uint32_t read_pair(struct ibv_cq_ex *verbs) { return ((struct queue *)verbs)->pair->verbs.qp_base.qp_num; }

static struct ibv_cq_ex *verbs_of(struct efadv_cq *efa) { return (struct ibv_cq_ex *)((char *)efa - offsetof(struct queue, efa)); }
static bool is_unsolicited(struct efadv_cq *efa) { return current(verbs_of(efa))->is_unsolicited; }

static int read_source_gid(struct efadv_cq *efa, union ibv_gid *gid) {
	*gid = gid_of(current(verbs_of(efa))->source);
	return 0;
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr, struct efadv_cq_init_attr *efa, uint32_t size) {
	struct queue *queue = calloc(1, sizeof *queue);
	queue->verbs = (struct ibv_cq_ex){
		.context = context, .cqe = attr->cqe, .start_poll = start_poll, .next_poll = next_poll, .end_poll = end_poll,
		.read_opcode = read_opcode, .read_vendor_err = read_status, .read_byte_len = read_length, .read_imm_data = read_immediate,
		.read_qp_num = read_pair, .read_src_qp = read_source_pair, .read_slid = read_source, .read_wc_flags = read_flags,
	};
	queue->efa = (struct efadv_cq){.wc_read_sgid = read_source_gid, .wc_is_unsolicited = is_unsolicited};
	pthread_mutex_init(&queue->lock, NULL);
	return &queue->verbs;
}

struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *verbs) { return &((struct queue *)verbs)->efa; }
void ibv_ack_cq_events(struct ibv_cq *verbs, unsigned count) {}

int ibv_destroy_cq(struct ibv_cq *verbs) {
	if (((struct queue *)verbs)->pair) return EBUSY;
	free(verbs);
	return 0;
}
