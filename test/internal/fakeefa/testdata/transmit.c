// The sending half of the device. Like EFA's, it keeps no order: requests overtake each other, and the parts of one land in any order.
// It works whenever the provider posts or polls.
#include "efa.h"

#include <time.h>

enum {
	PARTS = 4,
	// A real device takes seconds to give up on a peer.
	TIMEOUT_MS = 300,
};

static uint64_t now_ms(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static enum status retry_or(enum status failure, struct request *request) {
	if (!request->stuck_since_ms) request->stuck_since_ms = now_ms();
	return now_ms() - request->stuck_since_ms < TIMEOUT_MS ? UNFINISHED : failure;
}

static bool local_memory_is_registered(struct pair *pair, const struct request *request) {
	unsigned access = request->opcode == IBV_WC_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
	for (int i = 0; !request->is_inline && i < request->segment_count; i++) {
		struct ibv_sge segment = request->segments[i];
		if (segment.length && !region_allows(segment.lkey, pair->entry, segment.addr, segment.length, access)) return false;
	}
	return true;
}

// Parts meet at multiples of 128 bytes of the peer's memory.
static uint64_t part_start(const struct request *request, int part, int parts) {
	if (part == 0 || part == parts) return part ? request->length : 0;
	return ((request->remote_address + (uint64_t)request->length * part / parts) & ~127UL) - request->remote_address;
}

// Copies some of the parts, starting anywhere, and leaves the rest for later.
static enum status copy_parts(struct pair *pair, struct request *request) {
	int parts = request->length > MTU ? PARTS : 1, first = random_below(parts);
	for (int i = 0; i < parts; i++) {
		int part = (first + i) % parts;
		if (request->parts_done & 1 << part) continue;
		if (i > 0 && random_below(8) == 0) return UNFINISHED;
		uint64_t start = part_start(request, part, parts);
		enum status status = copy_remote(pair, request, start, part_start(request, part + 1, parts) - start);
		if (status != OK) return status;
		request->parts_done |= 1 << part;
	}
	return OK;
}

static enum status carry(struct pair *pair, struct request *request) {
	struct place from = pair->entry->place, to = request->to;
	bool *has_reached = &pair->has_reached[to.host][to.nic];
	if (!local_memory_is_registered(pair, request)) return INVALID_LKEY;
	if (!same_place(from, to) && (port_at(from)->is_cut || port_at(to)->is_cut))
		return retry_or(*has_reached ? UNRESPONSIVE : UNREACHABLE, request);
	*has_reached = true;

	struct pair_entry *peer = &fabric->pairs[request->pair];
	if (!is_alive(peer->owner) || peer->qkey != request->qkey || !same_place(peer->place, to)) return BAD_DESTINATION;
	if (request->opcode != IBV_WC_SEND && request->length > 0) {
		enum status status = copy_parts(pair, request);
		if (status != OK) return status;
	}
	bool is_announced = request->opcode == IBV_WC_SEND || request->has_immediate;
	return !is_announced || deliver(pair, request) ? OK : retry_or(RECEIVER_NOT_READY, request);
}

static void count(struct port *port, enum ibv_wc_opcode opcode, bool overtook) {
	port->sends += opcode == IBV_WC_SEND;
	port->writes += opcode == IBV_WC_RDMA_WRITE;
	port->reads += opcode == IBV_WC_RDMA_READ;
	port->overtakes += overtook;
}

void transmit(struct pair *pair) {
	struct request **link = &pair->posted;
	for (struct request *request; (request = *link);) {
		enum status status = random_below(4) == 0 ? UNFINISHED : carry(pair, request);
		if (status == UNFINISHED) {
			link = &request->next;
			continue;
		}
		if (status == OK) count(port_at(pair->entry->place), request->opcode, request != pair->posted);
		complete(pair->queue, (struct completion){request->id, request->opcode, status, request->length});
		*link = request->next;
		free(request);
	}
	pair->last_link = link;
}
