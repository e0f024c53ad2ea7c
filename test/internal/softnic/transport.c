// The reliable connection: delivery, acknowledgements, retries and errors.
#include "fabric.h"

#include <stdlib.h>
#include <string.h>

enum { PSN_MASK = 0xffffff, RETRY_FOR_EVER = 7 };
// How soon a pair looks again at what holds it up.
enum { SHORTLY = 20000 };

static bool has_gid(const struct port *port, const union ibv_gid *gid) {
	for (int i = 0; i < MAX_GIDS; i++)
		if (!memcmp(port->gids[i].raw, gid->raw, sizeof gid->raw)) return true;
	return false;
}

// port_has reports whether packets for an address arrive at the port. An InfiniBand router takes them by the FLID in the GID.
bool port_has(const struct port *port, const struct ibv_ah_attr *address) {
	const uint8_t *gid = address->grh.dgid.raw;
	if (!address->is_global) return port->infiniband && !port->needs_grh && address->dlid == port->lid;
	return has_gid(port, &address->grh.dgid) && (!port->infiniband || address->dlid == port->lid || address->dlid == (gid[4] << 8 | gid[5]));
}

static bool crosses_cable(const struct pair *p) { return p->destination && p->destination != p->port; }

static bool is_paused(const struct pair *p) { return crosses_cable(p) && (p->port->cable.paused || p->destination->cable.paused); }

static bool is_orphaned(const struct pair *p) { return p->object.context->orphaned; }

// reach returns the pair at which this one's packets arrive, if any.
static struct pair *reach(const struct pair *p) {
	const struct port *from = p->port, *to = p->destination;
	uint32_t index = p->attributes.dest_qp_num - FIRST_PAIR_NUMBER;
	if (!to || from->down || to->down || from->network != to->network || index >= MAX_PAIRS) return NULL;
	if (!port_has(to, &p->attributes.ah_attr) || (crosses_cable(p) && (from->cable.silent || to->cable.silent))) return NULL;
	struct pair *peer = from->nic->fabric->pairs[index];
	if (!peer || peer->port != to || (peer->attributes.qp_state != IBV_QPS_RTR && peer->attributes.qp_state != IBV_QPS_RTS)) return NULL;
	if (is_orphaned(p) || is_orphaned(peer)) return NULL;
	// Partitions must be the same, and one end a full member.
	uint16_t ours = from->pkeys[p->attributes.pkey_index], theirs = to->pkeys[peer->attributes.pkey_index];
	return (ours ^ theirs) & 0x7fff || !((ours | theirs) & 0x8000) ? NULL : peer;
}

// A pair that had no room for a request's completion has failed, and does not acknowledge it.
static bool answers(const struct pair *peer, const struct pair *p) {
	if (peer->attributes.qp_state == IBV_QPS_ERR) return false;
	if (crosses_cable(p) && (p->port->cable.loses_acks || peer->port->cable.loses_acks)) return false;
	return peer->destination == p->port && peer->attributes.dest_qp_num == p->number && port_has(p->port, &peer->attributes.ah_attr);
}

static void acknowledge(struct pair *p) {
	while (p->completed != p->delivered) pair_complete_send(p, IBV_WC_SUCCESS);
	p->timeout_at = p->retries = 0;
}

static void start_timer(struct pair *p, int64_t now) {
	if (!p->timeout_at) p->timeout_at = p->attributes.timeout ? now + (4096L << p->attributes.timeout) : NEVER;
}

// refuse ends the request that was being delivered, and the pair with it.
static void refuse(struct pair *p, enum ibv_wc_status status) {
	acknowledge(p);
	if (p->completed != p->posted) pair_complete_send(p, status);
	pair_fail(p);
}

static void fail_responder(struct pair *peer, enum ibv_event_type event) {
	context_raise(peer->object.context, event, 0, &peer->object);
	pair_fail(peer);
}

static void fail_receive(struct pair *peer, enum ibv_wc_status status) {
	pair_complete_receive(peer, (struct ibv_wc){.status = status}, false);
	pair_fail(peer);
}

static int64_t not_ready_delay(int code) {
	if (code <= 1) return code ? 10000 : 655360000;
	return (code % 2 ? 15000L : 10000L) << code / 2;
}

static bool has_receive(struct pair *p, struct pair *peer, int64_t now) {
	if (peer->receives->consumed != peer->receives->posted) return true;
	peer->port->nic->counters.not_ready++;
	if (answers(peer, p)) acknowledge(p);
	p->not_before = now + not_ready_delay(peer->attributes.min_rnr_timer);
	if (p->attributes.rnr_retry != RETRY_FOR_EVER && p->not_ready_retries++ == p->attributes.rnr_retry) refuse(p, IBV_WC_RNR_RETRY_EXC_ERR);
	return false;
}

static bool find_parts(struct pair *p, const struct parts *parts, unsigned access, struct spans *found) {
	for (int i = 0; i < parts->count; i++)
		if (!memory_find(p, &parts->of[i], access, found)) return false;
	return true;
}

static bool find_local(struct pair *p, struct request *r, struct spans *found) {
	found->count = 0;
	if (!(r->flags & IBV_SEND_INLINE)) return find_parts(p, &r->parts, r->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0, found);
	found->of[found->count++] = (struct span){.memory = r->inlined, .length = r->length};
	return true;
}

static bool find_remote(struct pair *peer, const struct request *r, struct spans *found) {
	unsigned access = r->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	found->count = 0;
	return peer->attributes.qp_access_flags & access && memory_find(peer, &(struct ibv_sge){r->remote_address, r->length, r->remote_key}, access, found);
}

// Under adaptive routing, a plain write overtakes the plain write before it.
static void overtake(struct pair *p, struct pair *peer, const struct request *r) {
	struct request *next = pair_request(p, p->delivered + 1);
	struct spans local, remote;
	if (!p->port->nic->knobs.adaptive_routing || !crosses_cable(p) || p->delivered + 1 == p->posted) return;
	if (r->opcode != IBV_WR_RDMA_WRITE || next->opcode != IBV_WR_RDMA_WRITE || next->landing == ALL_LANDED) return;
	if (find_local(p, next, &local) && find_remote(peer, next, &remote)) next->landing = memory_write(p, &remote, &local, next);
}

static bool land(struct pair *p, struct request *r, const struct spans *to, const struct spans *from, int64_t now) {
	if (r->landing != ALL_LANDED) r->landing = memory_write(p, to, from, r);
	if (r->landing != ALL_LANDED) p->not_before = now + SHORTLY;
	return r->landing == ALL_LANDED;
}

static bool deliver_remote(struct pair *p, struct pair *peer, struct request *r, const struct spans *local, int64_t now) {
	struct spans remote;
	if (!find_remote(peer, r, &remote)) {
		fail_responder(peer, IBV_EVENT_QP_ACCESS_ERR);
		refuse(p, IBV_WC_REM_ACCESS_ERR);
		return false;
	}
	if (r->opcode == IBV_WR_RDMA_READ) {
		memory_read(peer, local, &remote, r->length);
		return true;
	}
	overtake(p, peer, r);
	// Only the last packet carries the immediate, so the data does not wait for a receive.
	return land(p, r, &remote, local, now) && (r->opcode == IBV_WR_RDMA_WRITE || has_receive(p, peer, now));
}

static bool deliver_send(struct pair *p, struct pair *peer, struct request *r, const struct spans *local, int64_t now) {
	if (!has_receive(p, peer, now)) return false;
	const struct parts *parts = &peer->receives->ring[peer->receives->consumed & peer->receives->mask].parts;
	uint64_t room = 0;
	for (int i = 0; i < parts->count; i++) room += parts->of[i].length;
	struct spans slot;
	slot.count = 0;
	if (r->length <= room && find_parts(peer, parts, IBV_ACCESS_LOCAL_WRITE, &slot)) return land(p, r, &slot, local, now);
	fail_receive(peer, r->length > room ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
	refuse(p, r->length > room ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR);
	return false;
}

// deliver reports whether the peer has taken the whole request. If not, the next step finds out why.
static bool deliver(struct pair *p, struct pair *peer, struct request *r, const struct spans *local, int64_t now) {
	enum ibv_mtu ours = p->attributes.path_mtu, theirs = peer->attributes.path_mtu;
	if (ours != theirs && r->length > 128u << (ours < theirs ? ours : theirs)) {
		fail_responder(peer, IBV_EVENT_QP_REQ_ERR);
		refuse(p, IBV_WC_REM_INV_REQ_ERR);
		return false;
	}
	bool is_send = r->opcode == IBV_WR_SEND || r->opcode == IBV_WR_SEND_WITH_IMM;
	if (!(is_send ? deliver_send : deliver_remote)(p, peer, r, local, now)) return false;
	if (is_orphaned(p) || is_orphaned(peer)) return false; // the copy has failed
	p->delivered++;
	p->not_ready_retries = 0;
	p->next_psn = peer->expected_psn = (p->next_psn + 1) & PSN_MASK;
	p->port->nic->counters.bytes += r->length;
	if (is_send || r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		struct ibv_wc wc = {.opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, .byte_len = r->length, .src_qp = p->number};
		if (r->opcode != IBV_WR_SEND) wc.wc_flags = IBV_WC_WITH_IMM, wc.imm_data = r->immediate;
		pair_complete_receive(peer, wc, r->flags & IBV_SEND_SOLICITED);
	}
	return true;
}

static void time_out(struct pair *p) {
	p->timeout_at = p->lost = 0;
	if (p->retries++ < p->attributes.retry_cnt) {
		p->port->nic->counters.retries++;
		return;
	}
	pair_complete_send(p, IBV_WC_RETRY_EXC_ERR);
	pair_fail(p);
}

// step tries to send one request, or to repeat those that were not acknowledged. It returns when the pair can go on.
static int64_t step(struct pair *p, int64_t now) {
	if (p->timeout_at && now >= p->timeout_at) return time_out(p), now;
	struct request *r = p->delivered != p->posted ? pair_request(p, p->delivered) : NULL;
	if (p->lost || (!r && p->timeout_at)) return p->timeout_at;
	if (now < p->not_before) return p->not_before;
	if (r && now < r->due) return r->due;
	struct spans local;
	if (r && !find_local(p, r, &local)) return refuse(p, IBV_WC_LOC_PROT_ERR), now;
	if (is_paused(p)) return start_timer(p, now), now + SHORTLY;

	struct pair *peer = reach(p);
	p->lost = !peer || (r && peer->expected_psn != p->next_psn);
	if (!p->lost && r && !deliver(p, peer, r, &local, now)) return now;
	if (!p->lost && answers(peer, p)) acknowledge(p);
	else start_timer(p, now);
	return now;
}

// advance returns whether the pair still has work.
static bool advance(struct fabric *f, struct pair *p, int64_t now) {
	while (p->attributes.qp_state == IBV_QPS_RTS && p->completed != p->posted) {
		int64_t due = step(p, now);
		if (due <= now) continue;
		fabric_wake_at(f, due);
		return true;
	}
	if (p->stops_at && now >= p->stops_at) pair_stop(p);
	return p->stops_at;
}

void pair_keep_busy(struct pair *p) {
	struct fabric *f = p->object.context->nic->fabric;
	if (p->busy) return;
	p->busy = true;
	p->next_busy = f->busy;
	f->busy = p;
}

// pair_ring is the doorbell for the requests from first on. It returns whether the pair must be kept busy.
bool pair_ring(struct pair *p, uint32_t first) {
	if (p->attributes.qp_state == IBV_QPS_ERR) return pair_fail(p), false;
	struct fabric *f = p->port->nic->fabric;
	const struct knobs *k = &p->port->nic->knobs;
	int64_t now = clock_now();
	for (uint32_t i = first; i != p->posted; i++) {
		struct request *r = pair_request(p, i);
		if (p->port->free_at < now) p->port->free_at = now;
		if (k->bytes_per_second) p->port->free_at += r->length * 1000000000L / k->bytes_per_second;
		r->due = p->port->free_at + k->latency + (k->jitter ? rand_r(&f->seed) % k->jitter : 0);
	}
	return advance(f, p, now);
}

// fabric_run does all work that is due.
void fabric_run(struct fabric *f) {
	int64_t now = clock_now();
	f->due = NEVER;
	for (struct pair **link = &f->busy, *p; (p = *link);) {
		if ((p->busy = advance(f, p, now))) link = &p->next_busy;
		else *link = p->next_busy;
	}
	for (struct gpu *g = f->gpus; g < f->gpus + f->gpu_count; g++) {
		gpu_release(g, NULL, now);
		if (g->held_count) fabric_wake_at(f, g->held[0].due);
	}
}
