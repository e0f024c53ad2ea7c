// The states of a queue pair, and address resolution.
#include "library.h"

#include <string.h>

struct transition {
	enum ibv_qp_state from;
	enum command command;
	int required, optional;
};

static const struct transition transitions[] = {
	[IBV_QPS_INIT] = {IBV_QPS_RESET, TO_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0},
	[IBV_QPS_RTR] = {IBV_QPS_INIT, TO_RTR,
	                 IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	                 IBV_QP_ACCESS_FLAGS},
	[IBV_QPS_RTS] = {IBV_QPS_RTR, TO_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	                 IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
};

static bool is_ipv4(const uint8_t *gid) { return !memcmp(gid, (uint8_t[12]){[10] = 0xff, 0xff}, 12); }

static int check_route(const struct port *port, const struct ibv_ah_attr *to) {
	if (to->port_num != port->number) return EINVAL;
	if (!to->is_global) return port->infiniband && !port->needs_grh ? 0 : EINVAL;
	if (to->grh.sgid_index >= MAX_GIDS) return EINVAL;
	const uint8_t *source = port->gids[to->grh.sgid_index].raw;
	if (!memcmp(source, (uint8_t[16]){0}, 16)) return ENODATA;
	if (port->infiniband) return 0;
	return is_ipv4(source) != is_ipv4(to->grh.dgid.raw) ? EINVAL : port->down ? ENETUNREACH : 0;
}

static struct port *find_port(const struct port *from, const struct ibv_ah_attr *to) {
	LOCKED;
	for (struct nic *n = fabric->nics; n < fabric->nics + fabric->nic_count; n++)
		for (struct port *port = n->ports; port < n->ports + n->port_count; port++)
			if (port->network == from->network && port->infiniband == from->infiniband && port_has(port, to)) return port;
	return NULL;
}

static bool is_cut_off(const struct port *port) {
	return port->down || port->nic->absent || ((port->cable.silent || port->cable.paused) && !port->cable.resolves);
}

// On RoCE the kernel asks for the peer's Ethernet address, and waits. InfiniBand takes any address on trust.
static int resolve(const struct port *from, const struct ibv_ah_attr *to, struct port **found) {
	const struct knobs *k = &from->nic->knobs;
	int error = check_route(from, to);
	if (error) return error;
	*found = find_port(from, to);
	if (from->infiniband || *found == from) return 0;
	bool answers = *found && !is_cut_off(from) && !is_cut_off(*found) && k->resolve_time < k->resolve_timeout;
	sleep_for(answers ? k->resolve_time : k->resolve_timeout);
	return answers ? 0 : ETIMEDOUT;
}

static int find_own_port(struct nic *n, const struct ibv_qp_attr *wanted, struct port **found) {
	if (wanted->port_num < 1 || wanted->port_num > n->port_count) return EINVAL;
	*found = &n->ports[wanted->port_num - 1];
	return wanted->pkey_index < ((*found)->infiniband ? MAX_PKEYS : 1) ? 0 : EINVAL;
}

static void apply(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask) {
	enum { PSN_MASK = 0xffffff };
	to->qp_state = from->qp_state;
	if (mask & IBV_QP_ACCESS_FLAGS) to->qp_access_flags = from->qp_access_flags;
	if (mask & IBV_QP_MIN_RNR_TIMER) to->min_rnr_timer = from->min_rnr_timer % 32;
	if (mask & IBV_QP_PORT) to->port_num = from->port_num, to->pkey_index = from->pkey_index;
	if (mask & IBV_QP_AV) {
		to->ah_attr = from->ah_attr, to->path_mtu = from->path_mtu, to->dest_qp_num = from->dest_qp_num;
		to->rq_psn = from->rq_psn & PSN_MASK, to->max_dest_rd_atomic = from->max_dest_rd_atomic;
	}
	if (mask & IBV_QP_SQ_PSN) {
		to->timeout = from->timeout % 32, to->retry_cnt = from->retry_cnt % 8, to->rnr_retry = from->rnr_retry % 8;
		to->sq_psn = from->sq_psn & PSN_MASK, to->max_rd_atomic = from->max_rd_atomic;
	}
}

static int move_forward(struct ibv_qp *qp, const struct ibv_qp_attr *wanted, int mask) {
	struct pair *p = pair_handle(qp)->shared;
	struct port *port = p->port, *destination = p->destination;
	const struct transition *t = &transitions[wanted->qp_state];
	int error = run_command(qp->context, t->command);
	if (error) return error;
	if (p->attributes.qp_state != t->from || (mask & ~t->optional) != (t->required | IBV_QP_STATE)) return EINVAL;
	if (mask & IBV_QP_PORT && (error = find_own_port(nic_of(qp->context), wanted, &port))) return error;
	if (mask & IBV_QP_PATH_MTU && (wanted->path_mtu < IBV_MTU_256 || wanted->path_mtu > port->mtu)) return EINVAL;
	if (mask & IBV_QP_AV && (error = resolve(port, &wanted->ah_attr, &destination))) return error;
	LOCKED;
	if (p->attributes.qp_state != t->from) return context_of(qp->context)->dead ? EIO : EINVAL; // it has failed meanwhile
	p->port = port, p->destination = destination;
	apply(&p->attributes, wanted, mask);
	if (mask & IBV_QP_RQ_PSN) p->expected_psn = p->attributes.rq_psn;
	if (mask & IBV_QP_SQ_PSN) p->next_psn = p->attributes.sq_psn;
	return 0;
}

static int stop(struct ibv_qp *qp, enum ibv_qp_state state) {
	int error = run_command(qp->context, TO_ERROR);
	if (error) return error;
	LOCKED;
	if (nic_of(qp->context)->limits.stop_drops_receives) pair_drop_receives(pair_handle(qp)->shared);
	(state == IBV_QPS_ERR ? pair_fail : pair_clear)(pair_handle(qp)->shared);
	return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *wanted, int mask) {
	enum ibv_qp_state state = wanted->qp_state;
	int error = EINVAL;
	if (mask == IBV_QP_STATE && (state == IBV_QPS_ERR || state == IBV_QPS_RESET)) error = stop(qp, state);
	else if (state >= IBV_QPS_INIT && state <= IBV_QPS_RTS) error = move_forward(qp, wanted, mask);
	if (error) return errno = error;
	qp->state = state;
	return 0;
}
