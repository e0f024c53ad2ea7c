// The receiving half of the device. Packets wait in a pair's inbox until its process polls, and leave it in any order.
#include "efa.h"

// Returns false if the inbox is full.
bool deliver(struct pair *from, const struct request *request) {
	struct inbox *inbox = &fabric->inboxes[request->pair];
	uint64_t claimed = inbox->claimed, bit;
	do {
		if (!(bit = ~claimed & (claimed + 1))) return false;
	} while (!atomic_compare_exchange_weak(&inbox->claimed, &claimed, claimed | bit));

	struct packet *packet = &inbox->slots[__builtin_ctzll(bit)];
	packet->qkey = request->qkey;
	packet->source = from->entry->place;
	packet->source_pair = from->verbs.qp_base.qp_num;
	packet->length = request->length;
	packet->is_write = request->opcode == IBV_WC_RDMA_WRITE;
	packet->has_immediate = request->has_immediate;
	packet->immediate = request->immediate;
	char *end = packet->payload;
	for (int i = 0; !packet->is_write && i < request->segment_count; i++)
		end = mempcpy(end, (void *)request->segments[i].addr, request->segments[i].length);
	inbox->full |= bit;
	return true;
}

// Returns false if the packet must wait for a receive.
static bool receive_packet(struct pair *pair, const struct packet *packet) {
	if (packet->qkey != pair->entry->qkey) return true; // it was for an earlier pair of this number
	struct completion completion = {
		.opcode = packet->is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, .length = packet->length,
		.has_immediate = packet->has_immediate, .immediate = packet->immediate, .source = packet->source, .source_pair = packet->source_pair,
		.is_unsolicited = packet->is_write && pair->takes_unsolicited_writes,
	};
	if (!completion.is_unsolicited) {
		if (pair->receive_count == 0) return false;
		struct receive receive = pair->receives[pair->first_receive++ % RECEIVE_QUEUE];
		pair->receive_count--;
		completion.id = receive.id;
		if (!packet->is_write && packet->length > receive.buffer.length) die("a packet is longer than its receive");
		if (!packet->is_write) memcpy((void *)receive.buffer.addr, packet->payload, packet->length);
	}
	complete(pair->queue, completion);
	return true;
}

void receive_packets(struct pair *pair) {
	struct inbox *inbox = &fabric->inboxes[pair->verbs.qp_base.qp_num];
	uint64_t full = inbox->full;
	for (unsigned slot = full ? random_below(INBOX_SLOTS) : 0; full; slot = (slot + 1) % INBOX_SLOTS) {
		uint64_t bit = 1ULL << slot;
		if (full & bit && receive_packet(pair, &inbox->slots[slot])) {
			inbox->full &= ~bit;
			inbox->claimed &= ~bit;
		}
		full &= ~bit;
	}
}

int post_receives(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
	struct pair *pair = (struct pair *)verbs;
	pthread_mutex_lock(&pair->queue->lock);
	for (; request && pair->receive_count < RECEIVE_QUEUE; request = request->next)
		pair->receives[(pair->first_receive + pair->receive_count++) % RECEIVE_QUEUE] = (struct receive){request->wr_id, request->sg_list[0]};
	pthread_mutex_unlock(&pair->queue->lock);
	*refused = request;
	return request ? ENOMEM : 0;
}
